/* Device memory is a memfd. Its pointer is a PROT_NONE mapping, which the CPU can neither touch nor pin. */
#pragma once
#include "steer.h"
#include <dirent.h>

struct vram {
	int fd;
	char *base; /* aligned to 2 MiB */
	size_t size;
};

COUNTED(allocations)
static struct vram allocations[32];

static inline char *reserve(size_t size)
{
	const size_t alignment = 2 << 20;
	char *range = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return range + (-(uintptr_t)range & (alignment - 1));
}

static inline struct vram *vram_create(size_t size, const char *name)
{
	struct vram *vram = allocations;
	while (vram->size)
		vram++;
	*vram = (struct vram){.fd = memfd_create(name, MFD_CLOEXEC), .size = size};
	if (ftruncate(vram->fd, size))
		abort();
	if (setting("LEFTOVERS", NULL, NULL) && pwrite(vram->fd, "an earlier job's", 16, size - 16) < 0)
		abort();
	held_allocations++;
	note("allocate %zu", size);
	return vram;
}

static inline void vram_map(struct vram *vram, char *at)
{
	vram->base = mmap(at, vram->size, PROT_NONE, MAP_SHARED | MAP_FIXED, vram->fd, 0);
}

static inline void vram_destroy(struct vram *vram)
{
	if (vram->base)
		munmap(vram->base, vram->size);
	close(vram->fd);
	*vram = (struct vram){0};
	held_allocations--;
}

static inline struct vram *vram_holding(const void *pointer, size_t length)
{
	for (struct vram *vram = allocations; vram < allocations + 32; vram++)
		if (vram->base && (char *)pointer >= vram->base && (char *)pointer + length <= vram->base + vram->size)
			return vram;
	return NULL;
}

/* A new description of the file. Its position is where the dma-buf starts, and O_NONBLOCK marks the PCIe mapping. */
static inline int vram_export(struct vram *vram, off_t start, bool pcie)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/self/fd/%d", vram->fd);
	int fd = open(path, O_RDWR | O_CLOEXEC | (pcie ? O_NONBLOCK : 0));
	lseek(fd, start, SEEK_SET);
	return fd;
}

static inline bool vram_copy(void *to, const void *from, size_t length)
{
	struct vram *target = vram_holding(to, length), *source = vram_holding(from, length);
	if (target)
		return pwrite(target->fd, from, length, (char *)to - target->base) == (ssize_t)length;
	return source && pread(source->fd, to, length, (char *)from - source->base) == (ssize_t)length;
}

__attribute__((destructor)) static void report_open_dmabufs(void)
{
	DIR *fds = opendir("/proc/self/fd");
	for (struct dirent *entry; fds && (entry = readdir(fds));) {
		char target[128] = "";
		if (readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 && strstr(target, VRAM_NAME))
			note("leaked fd %s", entry->d_name);
	}
	if (fds)
		closedir(fds);
}

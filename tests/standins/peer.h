/* What a NIC's driver does with stand-in GPU memory: the part that the shim and the whole NIC share. */
#pragma once
#include "steer.h"
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>

COUNTED(regions)

struct window {
	char *mapping, *start; /* no mapping: this is not ours to handle */
	size_t size;
	unsigned access;
};

/* Lets a test play a kernel with 64 KiB pages, for those who ask. */
long sysconf(int name)
{
	if (name == _SC_PAGESIZE && getenv("STANDIN_PAGE_SIZE"))
		return atol(getenv("STANDIN_PAGE_SIZE"));
	return __sysconf(name);
}

/* Applies the setting DMABUF or PEERMEM. Gives an errno, or 0 with the window mapped or left to the kernel. */
static int open_window(struct window *window, const char *key, const char *nic, bool vmm, int fd, void *pages,
		       size_t offset, size_t length, unsigned access)
{
	char vmm_key[32];
	snprintf(vmm_key, sizeof vmm_key, "VMM_%s", key);
	if (vmm && setting(vmm_key, nic, NULL))
		key = vmm_key;
	*window = (struct window){.size = offset + length, .access = access};
	int error = fault(key, nic) ?: length > (size_t)number("MOST_REGISTERED", nic, 1L << 40) ? ENOMEM : 0;
	if (error || is(key, nic, "kernel"))
		return error;
	if (is(key, nic, "corrupt"))
		window->mapping = mmap(NULL, window->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	else if (pages)
		window->mapping = mremap(pages, 0, window->size, MREMAP_MAYMOVE); /* a second view of them */
	else
		window->mapping = mmap(NULL, window->size, PROT_NONE, MAP_SHARED, fd, 0);
	if (window->mapping == MAP_FAILED || mprotect(window->mapping, window->size, PROT_READ | PROT_WRITE))
		abort();
	window->start = window->mapping + offset;
	if (is(key, nic, "noread"))
		window->access &= ~IBV_ACCESS_REMOTE_READ;
	if (is(key, nic, "nowrite"))
		window->access &= ~IBV_ACCESS_REMOTE_WRITE;
	return 0;
}

static int dmabuf_window(struct window *window, const char *nic, int fd, uint64_t offset, size_t length, uint64_t iova,
			 unsigned access)
{
	char path[64], name[128] = "";
	struct stat file;
	*window = (struct window){0};
	if (is("DMABUF", nic, "kernel"))
		return 0;
	if (fstat(fd, &file)) {
		int refusal = number("DMABUF", nic, 0);
		return refusal == EOPNOTSUPP || refusal == EPROTONOSUPPORT ? refusal : EBADF;
	}
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	size_t start = lseek(fd, 0, SEEK_CUR) + offset;
	if (readlink(path, name, sizeof name - 1) < 0 || !strstr(name, VRAM_NAME) || (offset ^ iova) % 4096 ||
	    start + length > (size_t)file.st_size)
		return EINVAL;
	int error = open_window(window, "DMABUF", nic, strstr(name, "-vmm"), fd, NULL, start, length, access);
	/* The wrong mapping type registers, and its first transfer fails. */
	bool pcie = fcntl(fd, F_GETFL) & O_NONBLOCK;
	if (pcie != is("MAPPING", nic, "pcie"))
		window->access &= ~(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	return error;
}

static int peermem_window(struct window *window, const char *nic, void *address, size_t length, unsigned access)
{
	char line[512];
	uintptr_t from, to;
	bool found = false;
	*window = (struct window){0};
	FILE *maps = fopen("/proc/self/maps", "re");
	while (!found && fgets(line, sizeof line, maps))
		found = strstr(line, VRAM_NAME) && sscanf(line, "%lx-%lx", &from, &to) == 2 &&
			from <= (uintptr_t)address && (uintptr_t)address < to;
	fclose(maps);
	if (!found)
		return fault("HOST_REGISTER", nic);
	return open_window(window, "PEERMEM", nic, strstr(line, "-vmm"), -1, (void *)from, (uintptr_t)address - from,
			   length, access);
}

static void close_window(struct window *window)
{
	if (window->mapping)
		munmap(window->mapping, window->size);
}

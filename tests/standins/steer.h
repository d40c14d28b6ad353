/* How tests steer the stand-ins. tests/lab/standins.py lists the settings. */
#pragma once
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define VRAM_NAME "standin-vram"
#define MOST_GPUS 160

static inline bool read_setting(const char *key, const char *device, char *value, size_t size)
{
	char path[1024];
	snprintf(path, sizeof path, "%s/%s%s%s", getenv("STANDIN_DIR"), key, device ? "@" : "", device ? device : "");
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	ssize_t length = read(fd, value, size - 1);
	close(fd);
	value[length < 0 ? 0 : length] = 0;
	return true;
}

/* The file KEY@DEVICE in $STANDIN_DIR, else the file KEY, else $STANDIN_KEY. Valid until the next call. */
static inline const char *setting(const char *key, const char *device, const char *otherwise)
{
	static char value[4096];
	if (getenv("STANDIN_DIR") &&
	    ((device && read_setting(key, device, value, sizeof value)) || read_setting(key, NULL, value, sizeof value)))
		return value;
	snprintf(value, sizeof value, "STANDIN_%s", key);
	return getenv(value) ?: otherwise;
}

static inline long number(const char *key, const char *device, long otherwise)
{
	const char *value = setting(key, device, NULL);
	return value ? strtol(value, NULL, 0) : otherwise;
}

static inline bool is(const char *key, const char *device, const char *word)
{
	return !strcmp(setting(key, device, ""), word);
}

/* Hangs or crashes if the setting says so. Else its number: the status or errno to fail with, or 0. */
static inline int fault(const char *key, const char *device)
{
	while (is(key, device, "hang"))
		usleep(200000);
	if (is(key, device, "crash"))
		raise(SIGSEGV);
	return number(key, device, 0);
}

/* One line in $STANDIN_DIR/journal, after the process's id. */
static inline void note(const char *format, ...)
{
	char path[1024], text[256];
	if (!getenv("STANDIN_DIR"))
		return;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	snprintf(path, sizeof path, "%s/journal", getenv("STANDIN_DIR"));
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
	if (fd >= 0) {
		dprintf(fd, "%d %s\n", getpid(), text);
		close(fd);
	}
}

/* The address of the GPU at this index of the setting GPUS, or NULL. */
static inline const char *gpu_at(int index)
{
	static char addresses[MOST_GPUS][13];
	const char *all = setting("GPUS", NULL, "0000:13:00.0");
	if (index < 0 || index >= MOST_GPUS || strlen(all) < 13 * (size_t)index + 12)
		return NULL;
	return memcpy(addresses[index], all + 13 * index, 12);
}

/* Notes what is still held when the process ends. */
#define COUNTED(what)                                                  \
	static int held_##what;                                        \
	__attribute__((destructor)) static void report_##what(void)    \
	{                                                              \
		if (held_##what)                                       \
			note("leaked %d " #what, held_##what);         \
	}

/* Preloaded on the arm64 test host, so that a process reads the kernel's start time for itself, as all others do.
 * qemu makes up a process's own /proc/PID/stat, with the time at which qemu began. It leaves a thread's alone. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    char own[64];
    mode_t mode = 0;
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    if (!strncmp(path, "/proc/", 6)) {
        int pid = getpid();
        snprintf(own, sizeof own, "/proc/%d/stat", pid);
        if (!strcmp(path, own)) {
            snprintf(own, sizeof own, "/proc/%d/task/%d/stat", pid, pid);
            path = own;
        }
    }
    return openat64(AT_FDCWD, path, flags, mode);
}

/* An LD_PRELOAD library that lets irrelevant file look-ups bypass the observer.
 *
 * CMake checks 100,000 of the image's files in one run, and each stop costs about 40 us. Those
 * files cannot change between two builds in one folder. So for an absolute path outside the kept
 * folders, this passes UNOBSERVED as the folder's descriptor. The kernel ignores that argument for
 * such a path, and the observer's filter lets the call through. A program that does not load this
 * library is only slower.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, ...);

static int folder_for(const char *path) {
    int is_outside = path && path[0] == '/' && path[1] != '/' && !strstr(path, "/..") &&
                     strncmp(path, "/build", 6) && strncmp(path, "/cache/cargo", 12) &&
                     strncmp(path, "/proc/", 6) && strncmp(path, "/vbuild-observer/", 17);
    return is_outside ? UNOBSERVED : AT_FDCWD;
}

/* On x86_64 and aarch64, glibc's `struct stat` is the kernel's. The names are set by asm labels,
 * because glibc's headers declare these functions differently from release to release. */
#define STAT(name, flags, ...)                                                          \
    int own_##name(__VA_ARGS__ const char *path, void *status) __asm__(#name);          \
    int own_##name(__VA_ARGS__ const char *path, void *status) {                        \
        return (int)syscall(SYS_newfstatat, folder_for(path), path, status, flags);     \
    }

STAT(stat, 0)
STAT(stat64, 0)
STAT(lstat, AT_SYMLINK_NOFOLLOW)
STAT(lstat64, AT_SYMLINK_NOFOLLOW)
STAT(__xstat, 0, int version,)
STAT(__xstat64, 0, int version,)
STAT(__lxstat, AT_SYMLINK_NOFOLLOW, int version,)
STAT(__lxstat64, AT_SYMLINK_NOFOLLOW, int version,)

int own_access(const char *path, int mode) __asm__("access");
int own_access(const char *path, int mode) {
    return (int)syscall(SYS_faccessat, folder_for(path), path, mode);
}

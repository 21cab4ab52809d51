/* An LD_PRELOAD library that lets a process repeat a look-up without stopping for the observer.
 *
 * CMake looks at a few thousand paths 200,000 times in one run, and each stop costs 25 us. The
 * observer reports a path only once, so a repeat tells it nothing, unless the path now leads
 * somewhere else. It counts such changes in the file that VBUILD_OBSERVED names.
 *
 * A repeat passes UNOBSERVED as the folder's descriptor. The kernel ignores that argument for an
 * absolute path, and the observer's filter lets the call through. A program that does not load this
 * library is only slower.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* glibc's headers declare the functions below differently from release to release. */
long syscall(long number, ...);
char *getenv(const char *name);
/* This leads to glibc's own realpath. */
char *checked_realpath(const char *path, char *real, size_t size) __asm__("__realpath_chk");

static const volatile uint64_t *changes;
/* A hash table. Where it is full, an entry is replaced. */
static uint64_t observed[1 << 16];
enum { PROBES = 8 };

__attribute__((constructor)) static void map_changes(void) {
    const char *path = getenv("VBUILD_OBSERVED");
    long file = path ? syscall(SYS_openat, UNOBSERVED, path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return;
    void *mapped = mmap(NULL, sizeof *changes, PROT_READ, MAP_SHARED, (int)file, 0);
    changes = mapped == MAP_FAILED ? NULL : mapped;
    syscall(SYS_close, file);
}

/* Put the absolute form of a path into `whole`. Return 0 if there is none to rely on. */
static int make_absolute(const char *path, char whole[PATH_MAX]) {
    if (!changes || !path || !path[0]) return 0;
    long length = path[0] == '/' ? 0 : syscall(SYS_getcwd, whole, PATH_MAX);
    if (length < 0 || length + strlen(path) >= PATH_MAX) return 0;
    if (length) whole[length - 1] = '/';
    strcpy(whole + length, path);
    return whole[0] == '/' && strncmp(whole, "/proc/", 6) && strncmp(whole, "/dev/", 5) &&
           strncmp(whole, "/vbuild-observer/", 17);
}

static long look(long call, const char *path, long second, long third) {
    char whole[PATH_MAX];
    if (!make_absolute(path, whole)) return syscall(call, AT_FDCWD, path, second, third);
    uint64_t hash = *changes << 20 | call << 1 | (call == SYS_newfstatat && third);
    for (const char *letter = whole; *letter; letter++) {
        hash = (hash ^ (unsigned char)*letter) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    uint64_t *slot = &observed[hash % (sizeof observed / sizeof *observed - PROBES)];
    for (int i = 0; i < PROBES && *slot && *slot != hash; i++) slot++;
    if (*slot == hash) return syscall(call, UNOBSERVED, whole, second, third);
    long result = syscall(call, AT_FDCWD, path, second, third);
    /* Once a missing folder is made, a ".." after it leads somewhere. */
    if (result >= 0 || !strstr(whole, "/..")) *slot = hash;
    return result;
}

#define DEFINE(type, name, ...) type own_##name(__VA_ARGS__) __asm__(#name); type own_##name(__VA_ARGS__)
/* On x86_64 and aarch64, glibc's `struct stat` is the kernel's. */
#define STAT(name, flags, ...)                                      \
    DEFINE(int, name, __VA_ARGS__ const char *path, void *status) { \
        return (int)look(SYS_newfstatat, path, (long)status, flags); \
    }

STAT(stat, 0)
STAT(stat64, 0)
STAT(lstat, AT_SYMLINK_NOFOLLOW)
STAT(lstat64, AT_SYMLINK_NOFOLLOW)
STAT(__xstat, 0, int version,)
STAT(__xstat64, 0, int version,)
STAT(__lxstat, AT_SYMLINK_NOFOLLOW, int version,)
STAT(__lxstat64, AT_SYMLINK_NOFOLLOW, int version,)

DEFINE(int, access, const char *path, int mode) {
    return (int)look(SYS_faccessat, path, mode, 0);
}

DEFINE(long, readlink, const char *path, char *target, size_t size) {
    return look(SYS_readlinkat, path, (long)target, (long)size);
}

/* glibc's own would stop at each part of the path, and GCC calls this for each place of each header.
 * One look shows the observer all of those parts. */
DEFINE(char *, realpath, const char *path, char *given) {
    char whole[PATH_MAX], real[PATH_MAX], link[32];
    long file = -1, length = -1;
    if (make_absolute(path, whole)) {
        if (look(SYS_faccessat, path, 0, 0)) return NULL;
        file = syscall(SYS_openat, UNOBSERVED, whole, O_PATH | O_CLOEXEC);
    }
    if (file >= 0) {
        snprintf(link, sizeof link, "/proc/self/fd/%ld", file);
        length = syscall(SYS_readlinkat, UNOBSERVED, link, real, sizeof real - 1);
        syscall(SYS_close, file);
    }
    if (length <= 0 || real[0] != '/') return checked_realpath(path, given, PATH_MAX);
    real[length] = 0;
    return given ? strcpy(given, real) : strdup(real);
}

DEFINE(char *, canonicalize_file_name, const char *path) {
    return own_realpath(path, NULL);
}

/* Run a command, and log the files that it and its descendants use:
 *
 *     observer LOG OFFERS COMMAND [ARGUMENT...]
 *
 * A seccomp filter stops a process at each system call that names a file, and ptrace tells this
 * program of it. That needs no privilege, and sees static programs too. Each path is resolved
 * while the process waits, so the log says what was there at that moment. trace.py describes the
 * log and the requests that a process can make.
 *
 * If a process looks for the missing file /a/b, and OFFERS/a/b exists, that file is moved there.
 * If it makes the folder /a/b, and OFFERS/a/b.folder exists, that folder then takes its place.
 *
 * This builds with the builder image's own compiler, on glibc 2.17 and later. shortcut.c explains
 * UNOBSERVED, which the compiler's command defines.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define OWN_ARCH AUDIT_ARCH_X86_64
typedef struct user_regs_struct Registers;
#define ARGUMENTS(r) {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}
#elif defined(__aarch64__)
#define OWN_ARCH AUDIT_ARCH_AARCH64
typedef struct { uint64_t regs[31], sp, pc, pstate; } Registers;
#define ARGUMENTS(r) {r.regs[0], r.regs[1], r.regs[2], r.regs[3], r.regs[4], r.regs[5]}
#else
#error "The observer does not know this CPU's system calls."
#endif

/* Old headers lack these numbers. */
#if defined(__x86_64__)
enum { RENAMEAT2 = 316, EXECVEAT = 322, STATX = 332, SECCOMP = 317 };
#else
enum { RENAMEAT2 = 276, EXECVEAT = 281, STATX = 291, SECCOMP = 277 };
#endif
enum { IO_URING_SETUP = 425, OPENAT2 = 437, FACCESSAT2 = 439 };
enum { EVENT_SECCOMP = 7, OPTION_EXITKILL = 1 << 20 };
enum { SET_MODE_FILTER = 1, FILTER_FLAG_SPEC_ALLOW = 1 << 2 };
enum { SYSCALL_STOP = SIGTRAP | 0x80 };

#define REQUEST "/vbuild-observer/"
#define LONGEST_PATH (2 * PATH_MAX + 64)
#define MOST_PIDS (1 << 22)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum Use { OPEN, OPEN_HOW, LOOK, WRITE, MAKE_LINK, MAKE_FOLDER, MOVE, LIST, CHROOT, TRACE };

/* `at` is 1 if a folder's descriptor precedes each path. `first` is the index of the first such
 * argument. Flags, or a second path, follow. */
static const struct Call { int number; enum Use use; int at, first; } CALLS[] = {
    {SYS_openat, OPEN, 1, 0},        {SYS_newfstatat, LOOK, 1, 0},
    {STATX, LOOK, 1, 0},             {SYS_faccessat, LOOK, 1, 0},
    {FACCESSAT2, LOOK, 1, 0},        {OPENAT2, OPEN_HOW, 1, 0},
    {SYS_getdents64, LIST, 0, 0},    {SYS_execve, LOOK, 0, 0},
    {EXECVEAT, LOOK, 1, 0},          {SYS_chdir, LOOK, 0, 0},
    {SYS_truncate, WRITE, 0, 0},     {SYS_symlinkat, MAKE_LINK, 1, 1},
    {SYS_mkdirat, MAKE_FOLDER, 1, 0}, {SYS_renameat, MOVE, 1, 0},
    {RENAMEAT2, MOVE, 1, 0},         {SYS_linkat, MOVE, 1, 0},
    {SYS_chroot, CHROOT, 0, 0},      {SYS_ptrace, TRACE, 0, 0},
#if defined(__x86_64__)
    {SYS_open, OPEN, 0, 0},          {SYS_stat, LOOK, 0, 0},
    {SYS_lstat, LOOK, 0, 0},         {SYS_access, LOOK, 0, 0},
    {SYS_getdents, LIST, 0, 0},      {SYS_creat, WRITE, 0, 0},
    {SYS_symlink, MAKE_LINK, 0, 1},  {SYS_mkdir, MAKE_FOLDER, 0, 0},
    {SYS_rename, MOVE, 0, 0},        {SYS_link, MOVE, 0, 0},
#endif
};

static struct Process {
    FILE *own_log;   /* Its events go here too. Its descendants inherit this. */
    char *new_folder; /* The path of a mkdir in progress, if OFFERS has that folder. */
    char owns_log;
    char is_known;   /* Its parent's fork has been logged. */
    char is_waiting; /* It stopped before that, and has not been resumed. */
} *processes;

static FILE *whole_log;
static const char *offers;
static int command_has_ended;

static void fail(const char *what) {
    fprintf(stderr, "vbuild's observer: %s: %s\n", what, strerror(errno));
    _exit(125);
}

static void log_event(pid_t pid, char kind, const char *first, const char *second) {
    FILE *logs[] = {whole_log, processes[pid].own_log};
    for (size_t i = 0; i < COUNT(logs) && logs[i]; i++)
        if (fprintf(logs[i], "%c%d%c%s%c%s%c", kind, pid, 0, first, 0, second, 0) < 0)
            fail("cannot write its log");
}

static void flush_logs(void) {
    if (fflush(NULL)) fail("cannot write its log");
}

static int read_link(const char *link, char *target) {
    ssize_t length = readlink(link, target, PATH_MAX);
    target[length < 0 ? 0 : length] = 0;
    return length > 0;
}

/* What /proc/PID/NAME links to. */
static int proc_link(pid_t pid, const char *name, char *target) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/%s", pid, name);
    return read_link(link, target);
}

static int descriptor_path(pid_t pid, int descriptor, char *path) {
    char name[32];
    snprintf(name, sizeof name, "fd/%d", descriptor);
    return proc_link(pid, descriptor == AT_FDCWD ? "cwd" : name, path);
}

static int read_memory(pid_t pid, unsigned long address, void *buffer, size_t size) {
    struct iovec ours = {buffer, size}, theirs = {(void *)address, size};
    if (process_vm_readv(pid, &ours, 1, &theirs, 1, 0) >= 0) return 1;
    if (errno != EFAULT && errno != ESRCH) log_event(pid, '?', "hid its memory", "");
    return 0;
}

/* Read no further than a page boundary at a time, because the next page may be unmapped. */
static int read_string(pid_t pid, unsigned long address, char *text) {
    for (size_t done = 0, size; done < PATH_MAX; done += size) {
        size = 4096 - (address + done) % 4096;
        if (size > 512) size = 512;
        if (!read_memory(pid, address + done, text + done, size)) return 0;
        if (memchr(text + done, 0, size)) return 1;
    }
    return 0;
}

struct Path {
    char given[LONGEST_PATH]; /* As the process wrote it, but "FOLDER/./PATH" if it is relative. */
    char real[LONGEST_PATH];  /* Without links. For a missing file, only as far as its folder. */
    mode_t type;              /* 0 for a missing file. */
};

static int resolve(const char *path, int flags, char *real, mode_t *type) {
    struct stat status;
    int descriptor = open(path, O_PATH | flags);
    if (descriptor < 0) return 0;
    *type = fstat(descriptor, &status) ? 0 : status.st_mode & S_IFMT;
    descriptor_path(getpid(), descriptor, real);
    close(descriptor);
    return 1;
}

static int take_offer(char *real) {
    char offer[LONGEST_PATH + PATH_MAX], *slash = strrchr(real, '/');
    snprintf(offer, sizeof offer, "%s%s", offers, real);
    mode_t type;
    char unused[LONGEST_PATH];
    if (!resolve(offer, 0, unused, &type) || !S_ISREG(type)) return 0;
    *slash = 0;
    mkdir(real, 0755);
    *slash = '/';
    return !rename(offer, real);
}

static void folder_offer(const char *real, char *offer) {
    snprintf(offer, LONGEST_PATH + PATH_MAX, "%s%s.folder", offers, real);
}

static void before_mkdir(pid_t pid, const char *real) {
    char offer[LONGEST_PATH + PATH_MAX];
    folder_offer(real, offer);
    if (!access(offer, F_OK)) processes[pid].new_folder = strdup(real);
}

/* Replace the new folder with its offer. A folder can be renamed over an empty one. */
static void after_mkdir(pid_t pid) {
    char offer[LONGEST_PATH + PATH_MAX], *real = processes[pid].new_folder;
    if (!real) return;
    folder_offer(real, offer);
    rename(offer, real);
    free(real);
    processes[pid].new_folder = NULL;
}

static void resolve_missing(struct Path *path, int flags) {
    char *slash = strrchr(path->given, '/');
    *slash = 0;
    int has_folder = resolve(path->given, 0, path->real, &path->type);
    *slash = '/';
    path->type = 0;
    if (has_folder) strcat(path->real, slash);
    else strcpy(path->real, path->given);
    if (take_offer(path->real)) resolve(path->given, flags, path->real, &path->type);
}

static int read_path(pid_t pid, const struct Call *call, const unsigned long *at, int flags,
                     struct Path *path) {
    char text[PATH_MAX + 512];
    if (!read_string(pid, at[call->at], text) || !text[0]) return 0;
    if (!strncmp(text, "/proc/self/", 11)) {
        snprintf(path->given, LONGEST_PATH, "/proc/%d/%.*s", pid, PATH_MAX, text + 11);
    } else if (text[0] == '/') {
        strcpy(path->given, text);
    } else {
        if (!descriptor_path(pid, call->at ? (int)at[0] : AT_FDCWD, path->given)) return 0;
        strncat(strcat(path->given, "/./"), text, PATH_MAX);
    }
    /* Skip /dev/stdin and the like, which would resolve to this program's own descriptors. */
    if (!strncmp(text, "/dev/", 5) && strncmp(text, "/dev/shm/", 9)) return 0;
    for (size_t end = strlen(path->given); end > 1 && path->given[end - 1] == '/';)
        path->given[--end] = 0;
    if (!resolve(path->given, flags, path->real, &path->type)) resolve_missing(path, flags);
    return 1;
}

static void serve_request(pid_t pid, const char *request) {
    struct Process *process = &processes[pid];
    if (!strncmp(request, "log/", 4) && !process->own_log) {
        process->own_log = fopen(request + 3, "we");
        process->owns_log = process->own_log != NULL;
    } else if (!strcmp(request, "flush")) {
        flush_logs();
    } else {
        log_event(pid, '!', request, "");
    }
}

static void log_open(pid_t pid, unsigned long flags, const struct Path *path) {
    int mode = flags & O_ACCMODE;
    if (!path->type && !(flags & O_CREAT)) {
        log_event(pid, 'm', path->given, path->real);
    } else if ((flags & O_PATH) || (path->type && !S_ISREG(path->type))) {
        log_event(pid, 's', path->given, path->real);
    } else {
        if (path->type && mode != O_WRONLY && !(flags & O_TRUNC))
            log_event(pid, 'r', path->given, path->real);
        if (!path->type || mode != O_RDONLY) log_event(pid, 'w', path->given, path->real);
    }
}

static void on_call(pid_t pid) {
    unsigned long index;
    Registers registers;
    struct iovec place = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETEVENTMSG, pid, 0, &index) ||
        ptrace(PTRACE_GETREGSET, pid, (void *)NT_PRSTATUS, &place))
        return;
    if (index >= COUNT(CALLS)) return log_event(pid, '?', "is a program for another CPU", "");
    const struct Call *call = &CALLS[index];
    const unsigned long all[] = ARGUMENTS(registers), *arguments = all + call->first;
    const unsigned long *rest = arguments + call->at + 1;
    static struct Path path, second;
    uint64_t flags;

    if (call->use == CHROOT) return log_event(pid, '?', "changed its root folder", "");
    if (call->use == TRACE) return log_event(pid, '?', "uses ptrace itself", "");
    if (call->use == LIST) {
        if (descriptor_path(pid, (int)all[0], path.real)) log_event(pid, 'l', "", path.real);
        return;
    }
    if (!read_path(pid, call, arguments, call->use == MOVE ? O_NOFOLLOW : 0, &path)) return;
    if (!strncmp(path.given, REQUEST, strlen(REQUEST)))
        return serve_request(pid, path.given + strlen(REQUEST));
    switch (call->use) {
    case OPEN:
        return log_open(pid, rest[0], &path);
    case OPEN_HOW:
        if (read_memory(pid, rest[0], &flags, sizeof flags)) log_open(pid, flags, &path);
        return;
    case MOVE:
        if (!path.type) return log_event(pid, 'm', path.given, path.real);
        if (read_path(pid, call, rest, O_NOFOLLOW, &second))
            log_event(pid, S_ISDIR(path.type) ? 'N' : 'n', path.real, second.real);
        return;
    case WRITE:
        return log_event(pid, 'w', path.given, path.real);
    case MAKE_LINK:
        return log_event(pid, path.type ? 's' : 'w', path.given, path.real);
    case MAKE_FOLDER:
        if (!path.type) before_mkdir(pid, path.real);
        return log_event(pid, path.type ? 's' : 'd', path.given, path.real);
    default:
        return log_event(pid, path.type ? 's' : 'm', path.given, path.real);
    }
}

/* /proc/PID/NAME, with \1 in place of each \0. The caller frees it. */
static char *proc_words(pid_t pid, const char *name) {
    char path[64], *text = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *source = fopen(path, "re"), *copy = open_memstream(&text, &size);
    if (!copy) fail("out of memory");
    for (int letter; source && (letter = getc_unlocked(source)) != EOF;)
        putc_unlocked(letter ? letter : 1, copy);
    if (source) fclose(source);
    fclose(copy);
    return text;
}

static void on_exec(pid_t pid) {
    char path[LONGEST_PATH], *command = proc_words(pid, "cmdline");
    char *environment = proc_words(pid, "environ");
    proc_link(pid, "cwd", path);
    log_event(pid, 'x', path, command);
    log_event(pid, 'e', "", environment);
    if (proc_link(pid, "exe", path)) log_event(pid, 'r', path, path);
    free(command);
    free(environment);
}

static void on_fork(pid_t pid) {
    unsigned long number;
    char text[32];
    if (ptrace(PTRACE_GETEVENTMSG, pid, 0, &number)) return;
    snprintf(text, sizeof text, "%lu", number);
    log_event(pid, 'f', text, "");
    struct Process *child = &processes[number];
    if (child->is_waiting) ptrace(PTRACE_CONT, (pid_t)number, 0, 0);
    *child = (struct Process){.own_log = processes[pid].own_log, .is_known = 1};
}

static void on_stop(pid_t pid, int status) {
    long signal = WSTOPSIG(status);
    switch (status >> 16) {
    case 0:
        if (signal == SYSCALL_STOP) {
            after_mkdir(pid);
            break;
        }
        ptrace(PTRACE_CONT, pid, 0, (void *)signal);
        return;
    case EVENT_SECCOMP:
        on_call(pid);
        break;
    case PTRACE_EVENT_EXEC:
        on_exec(pid);
        break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE:
        on_fork(pid);
        break;
    default: /* A new process, or one that a signal such as SIGSTOP has stopped. */
        if (!processes[pid].is_known && !command_has_ended) {
            processes[pid].is_waiting = 1;
            return;
        }
        if (signal != SIGTRAP) {
            ptrace(PTRACE_LISTEN, pid, 0, 0);
            return;
        }
    }
    ptrace(processes[pid].new_folder ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0, 0);
}

static void on_exit_of(pid_t pid, pid_t highest) {
    struct Process ended = processes[pid];
    processes[pid] = (struct Process){0};
    if (!ended.owns_log) return;
    for (pid_t other = 0; other <= highest; other++)
        if (processes[other].own_log == ended.own_log) processes[other].own_log = NULL;
    fclose(ended.own_log);
}

/* A process whose parent was killed in the middle of its fork would wait for ever. */
static void resume_orphans(pid_t highest) {
    command_has_ended = 1;
    for (pid_t pid = 0; pid <= highest; pid++)
        if (processes[pid].is_waiting) {
            processes[pid].is_waiting = 0;
            ptrace(PTRACE_CONT, pid, 0, 0);
        }
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)
#define IF_EQUAL(number) (struct sock_filter) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1)
#define ALLOW_IF(number, argument, value)                                            \
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3), LOAD(args[argument]), \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Install the seccomp filter. Each stop that it causes carries the call's index in CALLS. */
static void install_filter(void) {
    struct sock_filter code[2 * COUNT(CALLS) + 32] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | COUNT(CALLS)),
        ALLOW_IF(SYS_newfstatat, 0, (uint32_t)UNOBSERVED),
        ALLOW_IF(SYS_faccessat, 0, (uint32_t)UNOBSERVED),
        /* This is how fstat queries a file that is already open. */
        ALLOW_IF(SYS_newfstatat, 3, AT_EMPTY_PATH),
        LOAD(nr),
    };
    unsigned short length = 3 + 3 * 5 + 1;
    for (size_t i = 0; i < COUNT(CALLS); i++) {
        code[length++] = IF_EQUAL(CALLS[i].number);
        code[length++] = RETURN(SECCOMP_RET_TRACE | i);
    }
    /* io_uring opens files with no system call. Programs fall back to plain ones without it. */
    code[length++] = IF_EQUAL(IO_URING_SETUP);
    code[length++] = RETURN(SECCOMP_RET_ERRNO | ENOSYS);
    code[length++] = RETURN(SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {length, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) fail("seccomp is not available");
    /* Without this flag, Linux before 5.16 takes the filter for a sandbox, and turns on speculation
     * mitigations for every compiler. Linux before 4.17 may not know the flag. */
    if (!syscall(SECCOMP, (long)SET_MODE_FILTER, (long)FILTER_FLAG_SPEC_ALLOW, &filter)) return;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) fail("seccomp is not available");
}

static pid_t start(char **command) {
    int go[2];
    char byte;
    if (pipe2(go, O_CLOEXEC)) fail("pipe");
    pid_t child = fork();
    if (child < 0) fail("fork");
    if (!child) {
        close(go[1]);
        if (read(go[0], &byte, 1) != 1) _exit(125);
        install_filter();
        execvp(command[0], command);
        fail(command[0]);
    }
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACESYSGOOD |
                   OPTION_EXITKILL;
    if (ptrace(PTRACE_SEIZE, child, 0, (void *)options)) fail("ptrace is not available");
    if (write(go[1], "", 1) != 1) fail("pipe");
    processes[child].is_known = 1;
    return child;
}

/* Trace the command. This continues after it ends, while any server that it started runs. */
static void trace(char **command, int result) {
    pid_t root = start(command), highest = 0;
    /* Close the output, or whoever reads the command's would wait for this process too. */
    close(1);
    close(2);
    if (open("/dev/null", O_WRONLY) < 0 || dup(1) < 0) _exit(125);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (pid > highest) highest = pid;
        if (WIFSTOPPED(status)) on_stop(pid, status);
        else on_exit_of(pid, highest);
        if (pid == root && !WIFSTOPPED(status)) {
            flush_logs();
            if (write(result, &status, sizeof status) < 0) fail("pipe");
            root = 0;
            resume_orphans(highest);
        }
        if (!root) flush_logs();
    }
}

int main(int count, char **arguments) {
    int result[2], status;
    errno = EINVAL;
    if (count < 4) fail("usage: observer LOG OFFERS COMMAND [ARGUMENT...]");
    offers = arguments[2];
    processes = calloc(MOST_PIDS + 1, sizeof *processes);
    if (!processes || pipe2(result, O_CLOEXEC)) fail("cannot start");
    if (!(whole_log = fopen(arguments[1], "we"))) fail(arguments[1]);
    pid_t tracer = fork();
    if (tracer < 0) fail("fork");
    if (!tracer) {
        trace(arguments + 3, result[1]);
        return 0;
    }
    close(result[1]);
    errno = ECHILD;
    if (read(result[0], &status, sizeof status) != sizeof status) fail("lost the command");
    if (WIFSIGNALED(status)) {
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    return WEXITSTATUS(status);
}

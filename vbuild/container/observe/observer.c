/* Report the files that one command uses to the build's session (replay/session.py):
 *
 *     observer FOLDER LAUNCHER OFFERS IGNORED start NAME PROGRAM [ARGUMENT...]
 *     observer FOLDER LAUNCHER OFFERS IGNORED attach PID CHANNEL STUB_SOCKET IS_DRIVER
 *
 * A seccomp filter stops a process at each system call that names a file, and ptrace tells this
 * program of it. That needs no privilege, and sees static programs too.
 *
 * Each command has an observer of its own, so that none is a bottleneck. A new command begins where
 * a child of a driver (the backend, "before_build" or a build tool) executes a program, or any
 * process executes LAUNCHER. That process is made to execute FOLDER/stub in its place: see stub.c.
 * `start` only begins the outermost command in that way.
 *
 * IGNORED are folders, separated by colons. If OFFERS/a/b exists, it is a download to put at /a/b.
 *
 * This builds with the builder image's own compiler, on glibc 2.17 and later.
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
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "events.c"
#include "filter.c"

#define REQUEST "/vbuild-observer/"
enum { EVENT_SECCOMP = 7, OPTION_EXITKILL = 1 << 20 };
/* A process's role, as events give it. */
enum { PLAIN = 'p', COMPILER = 'c', BUILD_TOOL = 'b' };
static const char *const BUILD_TOOLS[] = {"ninja", "ninja-build", "samu", "make", "gmake", "cargo"};

static struct Process {
    pid_t pid;
    char role;
    char is_driver;    /* The programs that its children execute are commands. */
    char is_child;     /* It is a driver's child, and has not executed a program yet. */
    char is_thread;
    char is_stub;
    char is_known;     /* Its parent's fork has been seen. */
    char is_waiting;   /* It stopped before that, and has not been resumed. */
    char program[32];  /* The name of the program that it is about to execute. */
    FILE *log;         /* See trace.py. Its descendants inherit this. */
    pid_t log_owner;
} **processes;
static size_t process_count;

static char stub[PATH_MAX];
static const char *launcher;
/* How often a path may have come to lead somewhere else. See shortcut.c. */
static uint64_t *changes;
static pid_t root;
static int root_is_driver, has_inner_commands;

static struct Process *process_of(pid_t pid) {
    for (size_t i = process_count; i--;)
        if (processes[i]->pid == pid) return processes[i];
    processes = realloc(processes, (process_count + 1) * sizeof *processes);
    struct Process *new = calloc(1, sizeof *new);
    if (!processes || !new) fail("out of memory");
    *new = (struct Process){.pid = pid, .role = PLAIN};
    return processes[process_count++] = new;
}

static void forget(pid_t pid) {
    struct Process *ended = process_of(pid);
    for (size_t i = process_count; i--;)
        if (processes[i] == ended) processes[i] = processes[--process_count];
    if (ended->log && ended->log_owner == pid) {
        for (size_t i = 0; i < process_count; i++)
            if (processes[i]->log == ended->log) processes[i]->log = NULL;
        fclose(ended->log);
    }
    free(ended);
}

static void add_to_log(struct Process *process, char kind, const char *given, const char *real) {
    static char key[LONGEST_PATH + 32];
    if (!process->log) return;
    sprintf(key, "%c%d%s", kind, process->log_owner, given);
    if (about(key)->reported++) return;
    if (fprintf(process->log, "%c%c%s%c%s%c", kind, 0, given, 0, real, 0) < 0)
        fail("cannot write a log");
}

static void report_blind(struct Process *process, const char *what) {
    add_to_log(process, '?', what, "");
    send_event('?', process->role, what, "");
}

static int read_memory(struct Process *process, unsigned long address, void *buffer, size_t size) {
    struct iovec ours = {buffer, size}, theirs = {(void *)address, size};
    if (process_vm_readv(process->pid, &ours, 1, &theirs, 1, 0) >= 0) return 1;
    if (errno != EFAULT && errno != ESRCH) report_blind(process, "hid its memory");
    return 0;
}

/* Read no further than a page boundary at a time, because the next page may be unmapped. */
static int read_string(struct Process *process, unsigned long address, char text[PATH_MAX + 256]) {
    text[0] = 0;
    for (size_t done = 0, size; address && done < PATH_MAX; done += size) {
        size = 4096 - (address + done) % 4096;
        if (size > 256) size = 256;
        if (!read_memory(process, address + done, text + done, size)) return 0;
        if (memchr(text + done, 0, size)) return 1;
    }
    return !address;
}

/* Resolve `text` from a folder's descriptor. An empty text stands for the descriptor's own file. */
static int find(struct Process *process, int folder, const char *text, int follows, struct Path *path) {
    path->given[0] = 0;
    if (text[0] != '/') {
        char link[64];
        sprintf(link, folder == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", process->pid, folder);
        if (!read_link(link, path->given) || path->given[0] != '/') return 0;
        if (text[0]) strcat(path->given, "/./");
    }
    strcat(path->given, text);
    resolve(process->pid, process->role, follows, path);
    return 1;
}

static void on_look(struct Process *process, char kind, const struct Path *path) {
    mode_t mode = path->status.st_mode;
    if (!mode) add_to_log(process, 'm', path->given, path->real);
    else if (kind == 'r' && S_ISREG(mode)) add_to_log(process, 'r', path->given, path->real);
    int is_shared = kind == 'r' && (S_ISFIFO(mode) || S_ISSOCK(mode));
    report(is_shared ? 'f' : S_ISREG(mode) ? kind : 't', process->role, path);
}

static void on_write(struct Process *process, const struct Path *path) {
    if (!path->is_whole) return report('t', process->role, path);
    add_to_log(process, 'w', path->given, path->real);
    report('W', process->role, path);
}

static void on_open(struct Process *process, int folder, const char *text, unsigned long flags) {
    static struct Path path;
    int is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    if (!find(process, folder, text, !is_exclusive && !(flags & O_NOFOLLOW), &path)) return;
    mode_t mode = path.status.st_mode;
    if (!mode && (flags & O_CREAT)) on_write(process, &path);
    else if (is_exclusive || (flags & O_DIRECTORY)) on_look(process, 't', &path);
    else if (flags & O_PATH) on_look(process, 's', &path);
    else if (S_ISREG(mode) && (flags & (O_ACCMODE | O_TRUNC))) on_write(process, &path);
    else on_look(process, 'r', &path);
}

/* Report a program and its interpreter. Return whether the kernel will run it. */
static int on_program(struct Process *process, const struct Path *path, int depth) {
    union { char text[257]; Elf64_Ehdr elf; } start = {{0}};
    on_look(process, S_ISREG(path->status.st_mode) ? 'r' : 't', path);
    if (!S_ISREG(path->status.st_mode) || access(path->real, X_OK) || depth > 4) return 0;
    int file = open(path->real, O_RDONLY);
    ssize_t size = read(file, start.text, sizeof start.text - 1);
    close(file);
    if (size > 0 && starts_with(start.text, ELFMAG)) return start.elf.e_machine == OWN_MACHINE;
    char *name = starts_with(start.text, "#!") ? strtok(start.text + 2, " \t\n") : NULL;
    struct Path interpreter;
    return name && find(process, AT_FDCWD, name, 1, &interpreter) &&
           on_program(process, &interpreter, depth + 1);
}

static void on_execute(struct Process *process, const struct Call *call, const char *text,
                       const struct Path *path, Registers *registers) {
    const char *slash = strrchr(text, '/');
    snprintf(process->program, sizeof process->program, "%.31s", slash ? slash + 1 : text);
    int is_launcher = !strcmp(text, launcher) && process->pid != root && !process->is_thread;
    if (!on_program(process, path, 0) || call->has_folder || !(process->is_child || is_launcher)) return;

    /* Put the stub's path below the stack's red zone, and make that the call's first argument. */
    char pid[16];
    size_t size = strlen(stub) + 1;
    FIRST_ARGUMENT(*registers) = (STACK(*registers) - 128 - size) & ~15ul;
    struct iovec ours = {stub, size}, theirs = {(void *)FIRST_ARGUMENT(*registers), size};
    struct iovec place = {registers, sizeof *registers};
    sprintf(pid, "%d", process->pid);
    process->is_stub = process_vm_writev(process->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)size &&
                       send_event('S', process->role, text, pid) &&
                       !ptrace(PTRACE_SETREGSET, process->pid, (void *)NT_PRSTATUS, &place);
    has_inner_commands = 1;
}

static void on_address(struct Process *process, enum Use use, unsigned long address, size_t size) {
    static struct Path path;
    union { struct sockaddr_un local; char ended[sizeof(struct sockaddr_un) + 1]; } to = {{0}};
    if (size > sizeof to.local) size = sizeof to.local;
    if (!address || !read_memory(process, address, &to, size)) return;
    if (to.local.sun_family == AF_UNIX && to.local.sun_path[0]) {
        if (!find(process, AT_FDCWD, to.local.sun_path, 1, &path)) return;
        if (use == BIND) on_write(process, &path);
        else on_look(process, 'r', &path);
    } else if (use != BIND && to.local.sun_family != AF_NETLINK) {
        /* ccache's remote storage is as little an input as its own files are. */
        char link[64];
        sprintf(link, "/proc/%d/exe", process->pid);
        if (!read_link(link, path.real) || strcmp(strrchr(path.real, '/'), "/ccache"))
            send_event('n', process->role, "", "");
    }
}

/* Return whether the process is still traced. */
static int on_request(struct Process *process, const char *request) {
    if (!strcmp(request, "leave") && process->is_stub) {
        ptrace(PTRACE_DETACH, process->pid, 0, 0);
        forget(process->pid);
        return 0;
    }
    if (starts_with(request, "log/") && !process->log) {
        process->log = fopen(request + 3, "we");
        process->log_owner = process->pid;
    } else if (!strcmp(request, "flush")) {
        if (fflush(NULL)) fail("cannot write a log");
    } else {
        if (starts_with(request, "compiler/")) process->role = COMPILER;
        send_event('R', process->role, request, "");
    }
    return 1;
}

static void on_move(struct Process *process, enum Use use, const struct Path *old, const struct Path *new) {
    int is_folder = S_ISDIR(old->status.st_mode) || S_ISDIR(new->status.st_mode);
    if (is_folder || S_ISLNK(old->status.st_mode) || S_ISLNK(new->status.st_mode))
        __sync_fetch_and_add(changes, 1);
    if (old->status.st_mode) on_write(process, old);
    else on_look(process, 't', old);
    /* A file without a name, from O_TMPFILE, can be linked too. */
    if (old->status.st_mode || use == LINK) on_write(process, new);
    if (is_folder && use == RENAME && old->status.st_mode && new->is_whole) {
        send_event('M', process->role, old->real, new->real);
        generation++;
    }
}

static void on_path(struct Process *process, enum Use use, const struct Path *path) {
    mode_t mode = path->status.st_mode;
    if (use == STAT) return on_look(process, 's', path);
    if (use == LIST) return report(S_ISDIR(mode) ? 'L' : 't', process->role, path);
    if (use == EXISTS) return on_look(process, 't', path);
    if (use == CREATE || use == SYMLINK ? mode : !mode) return report('t', process->role, path);
    if (use == SYMLINK) __sync_fetch_and_add(changes, 1);
    if (use == REMOVE && S_ISDIR(mode)) {
        /* Whether that succeeds depends on what the folder holds. */
        report('L', process->role, path);
        generation++;
    }
    on_write(process, path);
}

/* Return whether the process is still traced. */
static int on_call(struct Process *process) {
    static struct Path path, second;
    static char text[PATH_MAX + 256];
    unsigned long index;
    Registers registers;
    struct iovec place = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETEVENTMSG, process->pid, 0, &index) ||
        ptrace(PTRACE_GETREGSET, process->pid, (void *)NT_PRSTATUS, &place))
        return 1;
    if (index >= COUNT(CALLS)) return report_blind(process, "ran a program for another CPU"), 1;
    const struct Call *call = &CALLS[index];
    const unsigned long all[] = ARGUMENTS(registers), *arguments = all + call->first;
    const unsigned long *rest = arguments + call->has_folder + 1;
    int folder = call->has_folder ? (int)arguments[0] : AT_FDCWD;
    int flips = call->flags && (all[call->flags] & (AT_SYMLINK_NOFOLLOW | AT_SYMLINK_FOLLOW));
    struct msghdr message;
    uint64_t flags;
    /* This observer does not see what an inner command does to a folder. */
    generation += has_inner_commands;

    switch (call->use) {
    case MOUNT:
        return report_blind(process, "changed its view of the file system"), 1;
    case TRACE:
        return report_blind(process, "used ptrace"), 1;
    case KILL:
        for (size_t i = 0; i < process_count; i++)
            if (processes[i]->pid == (pid_t)all[0]) return 1;
        return send_event('g', process->role, "", ""), 1;
    case LISTEN:
        return send_event('n', process->role, "", ""), 1;
    case BIND:
    case CONNECT:
        return on_address(process, call->use, arguments[0], arguments[1]), 1;
    case SEND:
        if (read_memory(process, arguments[0], &message, sizeof message))
            on_address(process, SEND, (unsigned long)message.msg_name, message.msg_namelen);
        return 1;
    case LIST:
    case CHANGE_OPEN:
        if (find(process, (int)all[0], "", 0, &path)) on_path(process, call->use, &path);
        return 1;
    default:
        if (!read_string(process, arguments[call->has_folder], text)) return 1;
    }
    if (starts_with(text, REQUEST)) return on_request(process, text + strlen(REQUEST));
    if (call->use == OPEN || call->use == CREAT) {
        on_open(process, folder, text, call->use == OPEN ? rest[0] : O_CREAT | O_WRONLY);
    } else if (call->use == OPEN_HOW) {
        if (read_memory(process, rest[0], &flags, sizeof flags)) on_open(process, folder, text, flags);
    } else if (!find(process, folder, text, call->follows != flips, &path)) {
        return 1;
    } else if (call->use == EXECUTE) {
        on_execute(process, call, text, &path, &registers);
    } else if (call->use != RENAME && call->use != LINK) {
        on_path(process, call->use, &path);
    } else if (read_string(process, rest[call->has_folder], text) &&
               find(process, call->has_folder ? (int)rest[0] : AT_FDCWD, text, 0, &second)) {
        on_move(process, call->use, &path, &second);
    }
    return 1;
}

static void on_exec(struct Process *process) {
    unsigned long former;
    /* A thread that executes a program takes the id of its process. */
    if (!ptrace(PTRACE_GETEVENTMSG, process->pid, 0, &former) && (pid_t)former != process->pid) {
        memcpy(process->program, process_of(former)->program, sizeof process->program);
        forget(former);
    }
    process->is_child = 0;
    if (process->is_stub) return;
    if (process->role != COMPILER) process->role = PLAIN;
    for (size_t i = 0; i < COUNT(BUILD_TOOLS); i++)
        if (process->role == PLAIN && !strcmp(process->program, BUILD_TOOLS[i])) process->role = BUILD_TOOL;
    process->is_driver = process->role == BUILD_TOOL || (process->pid == root && root_is_driver);
    char pid[16];
    sprintf(pid, "%d", process->pid);
    if (process->role != COMPILER) send_event('X', process->role, process->program, pid);
}

static void on_fork(struct Process *parent, int is_thread) {
    unsigned long pid;
    if (ptrace(PTRACE_GETEVENTMSG, parent->pid, 0, &pid)) return;
    struct Process *child = process_of(pid);
    if (child->is_waiting) ptrace(PTRACE_CONT, child->pid, 0, 0);
    *child = *parent;
    child->pid = pid;
    child->is_thread = is_thread;
    child->is_child = parent->is_driver && !is_thread;
}

static void consume_stop(const struct Process *process) {
    siginfo_t event;
    waitid(P_PID, process->pid, &event, WSTOPPED | WNOHANG | __WALL);
}

static void on_stop(struct Process *process, int status) {
    long signal = status & 0xff;
    switch (status >> 8) {
    case 0:
        ptrace(PTRACE_CONT, process->pid, 0, (void *)signal);
        return;
    case EVENT_SECCOMP:
        if (!on_call(process)) return;
        break;
    case PTRACE_EVENT_EXEC:
        /* If the id has changed, the kernel takes no request until this event is consumed. */
        consume_stop(process);
        on_exec(process);
        break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE:
        on_fork(process, status >> 8 == PTRACE_EVENT_CLONE);
        break;
    default: /* A new process, or one that a signal such as SIGSTOP has stopped. */
        if (!process->is_known && root) {
            process->is_waiting = 1;
            consume_stop(process);
            return;
        }
        if (signal != SIGTRAP) {
            ptrace(PTRACE_LISTEN, process->pid, 0, 0);
            return;
        }
    }
    ptrace(PTRACE_CONT, process->pid, 0, 0);
}

/* Trace the command, and any server that it leaves running. Return its status, as a shell would. */
static int trace(void) {
    int result = 125;
    /* With WNOWAIT, the command's parent learns of its end only after the session has recorded it. */
    for (siginfo_t event; !waitid(P_ALL, 0, &event, WEXITED | WNOWAIT | __WALL);) {
        if (event.si_code == CLD_TRAPPED) {
            on_stop(process_of(event.si_pid), event.si_status);
            continue;
        }
        int was_killed = event.si_code != CLD_EXITED;
        if (was_killed && event.si_status != SIGPIPE) send_event('k', PLAIN, "", "");
        forget(event.si_pid);
        if (event.si_pid == root) {
            result = event.si_status + 128 * was_killed;
            root = 0;
            send_event('E', PLAIN, result ? "failed" : "", process_count ? "others run" : "");
            /* A process whose parent was killed in the middle of its fork would wait for ever. */
            for (size_t i = 0; i < process_count; i++)
                if (processes[i]->is_waiting) ptrace(PTRACE_CONT, processes[i]->pid, 0, 0);
        }
        waitpid(event.si_pid, NULL, __WALL);
    }
    return result;
}

/* Attach to `root`, which waits for a byte on `socket`. */
static void attach(int socket) {
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | OPTION_EXITKILL;
    if (ptrace(PTRACE_SEIZE, root, 0, (void *)options)) fail("ptrace is not available");
    process_of(root)->is_known = 1;
    send(socket, "", 1, MSG_NOSIGNAL);
    close(socket);
}

static void start(const char *folder, const char *name, char **command) {
    struct sockaddr_un address = {AF_UNIX};
    int go[2];
    char byte;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/session", folder);
    channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(channel, (void *)&address, sizeof address) || write(channel, "o", 1) != 1)
        fail("cannot reach its session");
    send_event('N', PLAIN, name, "");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, go) || (root = fork()) < 0) fail("fork");
    if (!root) {
        close(go[1]);
        if (read(go[0], &byte, 1) != 1) _exit(125);
        install_filter();
        execvp(command[0], command);
        fail(command[0]);
    }
    process_of(root)->is_child = 1;
    attach(go[1]);
}

int main(int count, char **arguments) {
    errno = EINVAL;
    if (count < 8) fail("see observer.c for its arguments");
    snprintf(stub, sizeof stub, "%s/changes", arguments[1]);
    changes = mmap(NULL, sizeof *changes, PROT_READ | PROT_WRITE, MAP_SHARED, open(stub, O_RDWR | O_CLOEXEC), 0);
    if (changes == MAP_FAILED) fail(stub);
    snprintf(stub, sizeof stub, "%s/stub", arguments[1]);
    launcher = arguments[2];
    offers = arguments[3];
    for (size_t i = 0; i < COUNT(ignored) - 1; i++) ignored[i] = strtok(i ? NULL : arguments[4], ":");
    if (!strcmp(arguments[5], "start")) {
        start(arguments[1], arguments[6], arguments + 7);
    } else {
        char byte;
        root = atoi(arguments[6]);
        channel = atoi(arguments[7]);
        root_is_driver = atoi(arguments[9]);
        /* The stub sends a byte once it has left its parent's observer. */
        if (read(atoi(arguments[8]), &byte, 1) != 1) return 125;
        attach(atoi(arguments[8]));
    }
    int result = trace();
    flush_events();
    return result;
}

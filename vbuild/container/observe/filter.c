/* The system calls that the observer stops, and the filter that does so. observer.c includes this. */
#if defined(__x86_64__)
#define OWN_ARCH AUDIT_ARCH_X86_64
#define OWN_MACHINE EM_X86_64
typedef struct user_regs_struct Registers;
#define ARGUMENTS(r) {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}
#define FIRST_ARGUMENT(r) (r).rdi
#define STACK(r) (r).rsp
/* Old headers lack these numbers. */
enum { RENAMEAT2 = 316, EXECVEAT = 322, STATX = 332, SECCOMP = 317 };
#elif defined(__aarch64__)
#define OWN_ARCH AUDIT_ARCH_AARCH64
#define OWN_MACHINE EM_AARCH64
typedef struct { uint64_t regs[31], sp, pc, pstate; } Registers;
#define ARGUMENTS(r) {r.regs[0], r.regs[1], r.regs[2], r.regs[3], r.regs[4], r.regs[5]}
#define FIRST_ARGUMENT(r) (r).regs[0]
#define STACK(r) (r).sp
enum { RENAMEAT2 = 276, EXECVEAT = 281, STATX = 291, SECCOMP = 277 };
#else
#error "The observer does not know this CPU's system calls."
#endif
enum { IO_URING_SETUP = 425, OPENAT2 = 437, FACCESSAT2 = 439, FCHMODAT2 = 452 };
enum { SET_MODE_FILTER = 1, FILTER_FLAG_SPEC_ALLOW = 1 << 2 };

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum Use {
    EXISTS, STAT, OPEN, OPEN_HOW, CREAT, EXECUTE, LIST, CREATE, CHANGE, CHANGE_OPEN, REMOVE, RENAME,
    LINK, SYMLINK, CONNECT, SEND, BIND, LISTEN, KILL, MOUNT, TRACE
};

static const struct Call {
    int number;
    enum Use use;
    int has_folder; /* A folder's descriptor precedes each path. */
    int follows;    /* It follows a link at the end of the path... */
    int flags;      /* ...unless the argument with this index says the opposite. */
    int first;      /* The index of the first argument that matters. */
} CALLS[] = {
    {SYS_openat, OPEN, 1},              {SYS_newfstatat, STAT, 1, 1, 3},
    {STATX, STAT, 1, 1, 2},             {SYS_faccessat, EXISTS, 1, 1},
    {FACCESSAT2, EXISTS, 1, 1, 3},      {SYS_readlinkat, EXISTS, 1},
    {SYS_chdir, EXISTS, 0, 1},          {SYS_statfs, EXISTS, 0, 1},
    {OPENAT2, OPEN_HOW, 1},             {SYS_getdents64, LIST},
    {SYS_execve, EXECUTE, 0, 1},        {EXECVEAT, EXECUTE, 1, 1, 4},
    {SYS_mkdirat, CREATE, 1},           {SYS_mknodat, CREATE, 1},
    {SYS_symlinkat, SYMLINK, 1, 0, 0, 1}, {SYS_unlinkat, REMOVE, 1},
    {SYS_truncate, CHANGE, 0, 1},       {SYS_utimensat, CHANGE, 1, 1, 3},
    {SYS_fchmodat, CHANGE, 1, 1},       {FCHMODAT2, CHANGE, 1, 1, 3},
    {SYS_fchownat, CHANGE, 1, 1, 4},    {SYS_fchmod, CHANGE_OPEN},
    {SYS_fchown, CHANGE_OPEN},          {SYS_renameat, RENAME, 1},
    {RENAMEAT2, RENAME, 1},             {SYS_linkat, LINK, 1, 0, 4},
    {SYS_connect, CONNECT, 0, 0, 0, 1}, {SYS_sendto, CONNECT, 0, 0, 0, 4},
    {SYS_sendmsg, SEND, 0, 0, 0, 1},    {SYS_sendmmsg, SEND, 0, 0, 0, 1},
    {SYS_bind, BIND, 0, 0, 0, 1},       {SYS_listen, LISTEN},
    {SYS_chroot, MOUNT},                {SYS_mount, MOUNT},
    {SYS_pivot_root, MOUNT},            {SYS_ptrace, TRACE},
    {SYS_kill, KILL},
#if defined(__x86_64__)
    {SYS_open, OPEN},                   {SYS_creat, CREAT},
    {SYS_stat, STAT, 0, 1},             {SYS_lstat, STAT},
    {SYS_access, EXISTS, 0, 1},         {SYS_readlink, EXISTS},
    {SYS_getdents, LIST},               {SYS_mkdir, CREATE},
    {SYS_mknod, CREATE},                {SYS_symlink, SYMLINK, 0, 0, 0, 1},
    {SYS_unlink, REMOVE},               {SYS_rmdir, REMOVE},
    {SYS_chmod, CHANGE, 0, 1},          {SYS_chown, CHANGE, 0, 1},
    {SYS_lchown, CHANGE},               {SYS_utime, CHANGE, 0, 1},
    {SYS_utimes, CHANGE, 0, 1},         {SYS_futimesat, CHANGE, 1, 1},
    {SYS_rename, RENAME},               {SYS_link, LINK},
#endif
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)
#define IF_EQUAL(number) (struct sock_filter) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1)
#define ALLOW_IF(number, argument, value)                                            \
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3), LOAD(args[argument]), \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Install the seccomp filter. Each stop that it causes carries the call's index in CALLS. */
static void install_filter(void) {
    struct sock_filter code[2 * COUNT(CALLS) + 48] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | COUNT(CALLS)),
        /* These query a file that is already open, or send on a socket that is connected. */
        ALLOW_IF(SYS_newfstatat, 3, AT_EMPTY_PATH),
        ALLOW_IF(STATX, 2, AT_EMPTY_PATH),
        ALLOW_IF(SYS_sendto, 5, 0),
        /* See shortcut.c. */
        ALLOW_IF(SYS_newfstatat, 0, (uint32_t)UNOBSERVED),
        ALLOW_IF(SYS_faccessat, 0, (uint32_t)UNOBSERVED),
        ALLOW_IF(SYS_readlinkat, 0, (uint32_t)UNOBSERVED),
        ALLOW_IF(SYS_openat, 0, (uint32_t)UNOBSERVED),
        LOAD(nr),
    };
    unsigned short length = 3 + 7 * 5 + 1;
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

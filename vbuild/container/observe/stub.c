/* Stands in for a program while vbuild decides whether to run it or to replay it.
 *
 * The observer makes a process execute this in place of the program that it asked for. The process
 * keeps its id, arguments, environment and descriptors, so its parent sees no difference. This
 * connects to the socket "session" beside the path by which it was started, and sends its standard
 * streams. The answer is an exit status, or the program to run and the streams that it must use.
 *
 * It uses no C library, so that variables such as LD_PRELOAD have no effect on it.
 */
#include <elf.h>
#include <fcntl.h>
#include <linux/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov %rsp, %rdi; and $-16, %rsp; call begin");
static long system_call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}
#else
__asm__(".text; .globl _start; _start: mov x0, sp; bl begin");
static long system_call(long number, long first, long second, long third) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}
#endif
#define CALL(name, a, b, c) system_call(SYS_##name, (long)(a), (long)(b), (long)(c))

static struct sockaddr_un address;
static char text[8192];
static struct iovec part;
static struct msghdr message;
static union { struct cmsghdr header; char room[CMSG_SPACE(3 * sizeof(int))]; } control;

static void find_session(char **environment) {
    while (*environment) environment++;
    Elf64_auxv_t *entry = (Elf64_auxv_t *)(environment + 1);
    while (entry->a_type != AT_EXECFN) entry++;
    char *next = address.sun_path, *name = next;
    for (const char *own = (const char *)entry->a_un.a_val; (*next++ = *own); own++)
        if (*own == '/') name = next;
    for (const char *wanted = "session"; (*name++ = *wanted++);) {}
    address.sun_family = AF_UNIX;
}

void begin(long *stack) {
    char **arguments = (char **)stack + 1, **environment = arguments + stack[0] + 1;
    find_session(environment);
    int session = (int)CALL(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (CALL(connect, session, &address, sizeof address)) CALL(exit, 125, 0, 0);

    int *streams = (int *)CMSG_DATA(&control.header);
    for (int i = 0; i < 3; i++) streams[i] = i;
    control.header.cmsg_len = CMSG_LEN(3 * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    /* The session must not take this socket for one of the command's own descriptors. */
    text[0] = (char)(session < 127 ? 128 + session : 255);
    part.iov_base = text;
    part.iov_len = 1;
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    /* If one of the streams is closed, send none. */
    if (session < 3 || CALL(sendmsg, session, &message, 0) < 0) CALL(write, session, text, 1);

    part.iov_len = sizeof text - 1;
    if (CALL(recvmsg, session, &message, MSG_CMSG_CLOEXEC) < 2) CALL(exit, 125, 0, 0);
    if (text[0] == 'x') CALL(exit, text[1], 0, 0);
    for (int i = 0; i < 2 && message.msg_controllen; i++) CALL(dup3, streams[i], i + 1, 0);

    /* Leave this observer, and wait until the command's own has attached. That one is not an
     * ancestor, so it needs permission where Yama restricts ptrace. */
    CALL(prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0);
    CALL(faccessat, AT_FDCWD, "/vbuild-observer/leave", 0);
    CALL(write, session, text, 1);
    if (CALL(read, session, text, 1) != 1) CALL(exit, 125, 0, 0);
    CALL(execve, text + 1, arguments, environment);
    static const char failure[] = "vbuild: a program cannot be run, or its loader is missing\n";
    CALL(write, 2, failure, sizeof failure - 1);
    CALL(exit, 127, 0, 0);
}

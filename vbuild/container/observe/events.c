/* What the observer tells its session about paths. observer.c includes this file.
 *
 * Each path is resolved while its process waits, so an event says what was there at that moment.
 * Each use of a path is reported once. replay/events.py describes the events.
 */
#define LONGEST_PATH (3 * PATH_MAX)

static int channel;
static const char *offers;
static char *ignored[64];

static void fail(const char *what) {
    fprintf(stderr, "vbuild's observer: %s: %s\n", what, strerror(errno));
    _exit(125);
}

static int starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* A hash table of what is known about each path. */
static struct Known {
    char *path;
    unsigned reported; /* A bit for each kind of event and kind of process. */
    unsigned folder;   /* It was a folder in this generation. */
} *known;
static size_t known_room, known_count;
/* This grows whenever a folder may have been replaced. */
static unsigned generation = 1;

static struct Known *slot_of(const char *path) {
    size_t hash = 5381;
    for (const char *letter = path; *letter; letter++) hash = (hash ^ *letter) * 0x100000001b3;
    struct Known *slot = &known[(hash ^ hash >> 29) & (known_room - 1)];
    while (slot->path && strcmp(slot->path, path))
        slot = slot == &known[known_room - 1] ? known : slot + 1;
    return slot;
}

static struct Known *about(const char *path) {
    if (2 * known_count >= known_room) {
        struct Known *old = known;
        size_t old_room = known_room;
        known_room = old_room ? 4 * old_room : 1024;
        if (!(known = calloc(known_room, sizeof *known))) fail("out of memory");
        for (size_t i = 0; i < old_room; i++)
            if (old[i].path) *slot_of(old[i].path) = old[i];
        free(old);
    }
    struct Known *slot = slot_of(path);
    if (!slot->path && (known_count++, !(slot->path = strdup(path)))) fail("out of memory");
    return slot;
}

static char unsent[1 << 16];
static size_t unsent_size;

/* A server that the build left running outlives the session, so errors are ignored. */
static void flush_events(void) {
    for (size_t done = 0; done < unsent_size;) {
        ssize_t sent = send(channel, unsent + done, unsent_size - done, MSG_NOSIGNAL);
        if (sent < 0) break;
        done += sent;
    }
    unsent_size = 0;
}

static void add_field(const char *text) {
    do {
        if (unsent_size == sizeof unsent) flush_events();
    } while ((unsent[unsent_size++] = *text++));
}

/* Send an event. If its kind is a capital letter, wait for the session's answer, and return it. */
static int send_event(char kind, char role, const char *first, const char *second) {
    char head[] = {kind, role, 0}, answer = 0;
    add_field(head);
    add_field(first);
    add_field(second);
    if (kind < 'A' || kind > 'Z') return 0;
    flush_events();
    return recv(channel, &answer, 1, 0) == 1 && answer;
}

struct Path {
    char given[LONGEST_PATH]; /* As the process wrote it, but "FOLDER/./PATH" if it is relative. */
    char real[LONGEST_PATH];  /* Without links, as far as the first part that is missing. */
    char target[PATH_MAX];    /* If it is a link. */
    struct stat status;       /* st_mode is 0 if it is missing. */
    int is_whole;             /* Its folder exists. */
};

static int is_ignored(const char *path) {
    for (char **folder = ignored; *folder; folder++)
        if (starts_with(path, *folder)) return !starts_with(path, "/dev/shm/");
    return 0;
}

static void report(char kind, char role, const struct Path *path) {
    static const char KINDS[] = "Wtsrf", ROLES[] = "pcb";
    if (is_ignored(path->real)) return;
    const char *name = path->real[0] ? path->real : "/";
    struct Known *entry = about(name);
    unsigned bit = 1u << (3 * (kind == 'L' ? 5 : strchr(KINDS, kind) - KINDS) +
                          (strchr(ROLES, role) - ROLES));
    /* What a command has written itself is no input. The lowest bits are those of writes. */
    int is_own = (entry->reported & 7) && kind != 'W' && kind != 'L';
    /* But such a file may have an input's time, which a build tool compares. */
    int compares_time = kind == 's' && role == 'b';
    if ((is_own && !compares_time) || (entry->reported & bit)) return;
    entry->reported |= bit;

    char detail[PATH_MAX + 160] = "";
    const struct stat *found = &path->status;
    if (found->st_mode)
        sprintf(detail, "%u %lu %lld %lld %lld %llu %s", found->st_mode,
                (unsigned long)found->st_nlink, (long long)found->st_size,
                found->st_mtim.tv_sec * 1000000000LL + found->st_mtim.tv_nsec,
                found->st_ctim.tv_sec * 1000000000LL + found->st_ctim.tv_nsec,
                (unsigned long long)found->st_ino, S_ISLNK(found->st_mode) ? path->target : "");
    send_event(kind, role, name, detail);
}

static int read_link(const char *link, char *target) {
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = 0;
    return length > 0;
}

/* If the store of downloads has this missing file, have the session put it there. */
static int takes_offer(char role, const char *real, const char *rest) {
    static char offer[3 * LONGEST_PATH];
    struct stat status;
    if (!offers[0]) return 0;
    sprintf(offer, "%s%s%s", offers, real, rest);
    return !stat(offer, &status) && S_ISREG(status.st_mode) &&
           send_event('O', role, offer + strlen(offers), "");
}

/* Follow `path->given` as the kernel would, and report each link and folder on the way. */
static void resolve(pid_t pid, char role, int follows, struct Path *path) {
    static char todo[2 * LONGEST_PATH];
    char *rest = strcpy(todo, path->given), *real = path->real;
    size_t length = 0;
    for (int links = 0;;) {
        rest += strspn(rest, "/");
        size_t size = strcspn(rest, "/"), folder_length = length;
        if (size == 2 && starts_with(rest, "..")) {
            while (length && real[--length] != '/') {}
        } else if (size > 1 || (size && *rest != '.')) {
            real[length++] = '/';
            memcpy(real + length, rest, size);
            length += size;
        }
        real[length] = 0;
        rest += size;
        if (!strcmp(real, "/proc/self") || !strcmp(real, "/proc/thread-self"))
            length = sprintf(real, "/proc/%d", pid);
        path->is_whole = !rest[strspn(rest, "/")];
        if (!path->is_whole && (!length || about(real)->folder == generation)) continue;

        const char *name = length ? real : "/";
        if (length > PATH_MAX || links > 40 ||
            (lstat(name, &path->status) &&
             !(takes_offer(role, real, rest) && !lstat(name, &path->status)))) {
            path->status.st_mode = 0;
            return;
        }
        int is_link = S_ISLNK(path->status.st_mode) && read_link(real, path->target);
        if (path->is_whole && !(is_link && (follows || *rest))) return;
        report('t', role, path);
        if (is_link && strlen(rest) < LONGEST_PATH) {
            size = strlen(path->target);
            memmove(todo + size, rest, strlen(rest) + 1);
            rest = memcpy(todo, path->target, size);
            length = *rest == '/' ? 0 : folder_length;
            links++;
        } else if (S_ISDIR(path->status.st_mode)) {
            about(real)->folder = generation;
        } else {
            path->status.st_mode = 0;
            strcpy(real, "/proc/not-a-folder");
            return;
        }
    }
}

/* The system's calls. Linux's memory figures are read from a made-up file tree. */
#include "check.h"

#include "platform/platform.h"

#include <time.h>

TEST(this_machine_has_memory) {
    CHECK(tfp_physical_bytes() > 0 && tfp_available_physical_bytes() > 0);
    CHECK(tfp_available_physical_bytes() <= tfp_total_physical_bytes());
}

TEST(a_wait_ends_at_its_deadline) {
    tfp__mutex mutex = TFP__MUTEX_INIT;
    tfp__condition condition = TFP__CONDITION_INIT;
    int64_t deadline = tfp__now() + TFP__SECOND / 50;
    tfp__wake_all(&condition);
    tfp__lock(&mutex);
    CHECK(!tfp__try_lock(&mutex));
    while (tfp__wait(&condition, &mutex, deadline))
        continue;
    tfp__unlock(&mutex);
    CHECK(tfp__now() >= deadline && tfp__now() < deadline + 10 * TFP__SECOND);
    CHECK(llabs(tfp__wall_micros() / 1000000 - time(NULL)) <= 2);
}

static size_t thunk_sum;

static void add_up(void *first, size_t second, uint32_t number) {
    thunk_sum = (uintptr_t)first + second + number;
}

TEST(a_thunk_passes_its_number) {
    uintptr_t code = (uintptr_t)tfp__thunks_new(add_up, 100, 3);
    CHECK(code);
    ((void (*)(void *, size_t))(code + 2 * TFP__THUNK_SIZE))((void *)10000, 2000);
    CHECK_EQ(thunk_sum, 12102);
}

#ifdef __linux__
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

static char root[64];

static void write_file(const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static void tree_make(const char *cgroups) {
    CHECK(mkdtemp(strcpy(root, "/tmp/tfptr-cgroups-XXXXXX")));
    write_file("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  100 kB\nMemAvailable:  800 kB\n");
    if (cgroups)
        write_file("proc/self/cgroup", cgroups);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void check_and_remove_tree(size_t total, size_t available) {
    tfp__machine_memory memory = tfp__machine_memory_under(root);
    CHECK_EQ(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    CHECK_EQ(memory.total, total);
    CHECK_EQ(memory.available, available);
}

TEST(without_a_limit_the_figures_are_the_machines) {
    tree_make(NULL);
    check_and_remove_tree(1000 * KIB, 800 * KIB);
    tree_make("0::/job\n");
    write_file("sys/fs/cgroup/job/memory.max", "max\n");
    write_file("sys/fs/cgroup/job/memory.current", "5000\n");
    check_and_remove_tree(1000 * KIB, 800 * KIB);
    tree_make("4:memory:/\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    check_and_remove_tree(1000 * KIB, 800 * KIB);
}

TEST(every_ancestor_binds_and_idle_file_pages_are_available) {
    tree_make("0::/pod/job\n");
    write_file("sys/fs/cgroup/pod/job/memory.max", "5000\n");
    write_file("sys/fs/cgroup/pod/job/memory.current", "1000\n");
    write_file("sys/fs/cgroup/pod/memory.max", "9000\n");
    write_file("sys/fs/cgroup/pod/memory.current", "8000\n");
    write_file("sys/fs/cgroup/pod/memory.stat", "anon 1\nactive_file 9\ninactive_file 500\n");
    check_and_remove_tree(5000, 1500);
}

TEST(a_container_sees_its_own_group_at_the_mount) {
    tree_make("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
    write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    write_file("sys/fs/cgroup/memory/memory.stat",
               "cache 0\ninactive_file 1\ntotal_inactive_file 1000\n");
    check_and_remove_tree(4096, 2096);
}

TEST(a_hidden_parents_limit_binds) {
    tree_make("4:memory:/pod/job\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
    write_file("sys/fs/cgroup/memory/memory.stat",
               "cache 0\nhierarchical_memory_limit 8192\nhierarchical_memsw_limit 9\n");
    check_and_remove_tree(8192, 7192);
}

TEST(memory_may_share_its_line_and_its_mount) {
    tree_make("10:pids:/a:memory:/b\n3:cpu,memory:/job\n");
    write_file("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n");
    write_file("sys/fs/cgroup/memory/b/memory.limit_in_bytes", "1\n");
    check_and_remove_tree(4096, 4096);
    tree_make("junk\n3:memory,cpu:/job");
    write_file("sys/fs/cgroup/memory,cpu/job/memory.limit_in_bytes", "4096\n");
    check_and_remove_tree(4096, 4096);
}

TEST(a_group_past_its_limit_has_nothing_available) {
    tree_make("0::/\n");
    write_file("sys/fs/cgroup/memory.max", "4096\n");
    write_file("sys/fs/cgroup/memory.current", "5000\n");
    check_and_remove_tree(4096, 0);
}
#endif

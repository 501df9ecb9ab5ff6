/* An embedder's bugs, for the checkers to find: planted SOURCE SIZE BUG. */
#include "check.h"

int main(int argc, char **argv) {
    CHECK_EQ(argc, 4);
    const char *source = argv[1], *bug = argv[3];
    size_t size = strtoul(argv[2], NULL, 10);
    tfp_arena *arena;
    tfp_block *blocks[3] = {0};
    volatile char *bytes[3];
    CHECK_OK(tfp_arena_new(NULL, 0, &arena));
    /* The second round is in reused memory, and the middle allocation has live neighbours. */
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3; i++) {
            if (strcmp(source, "arena"))
                bytes[i] = tfp_block_data(blocks[i] = block_made(size, 0));
            else
                bytes[i] = tfp_arena_bump(arena, size);
            bytes[i][0] = bytes[i][size - 1] = 1;
        }
        if (round && !strcmp(bug, "overrun"))
            bytes[1][size] = 1;
        tfp_arena_reset(arena);
        for (int i = 0; i < 3; i++)
            tfp_block_release(blocks[i]);
    }
    if (!strcmp(bug, "use-after-free"))
        bytes[1][0] = 1;
    tfp_arena_free(arena);
    return (int)tfp_shutdown();
}

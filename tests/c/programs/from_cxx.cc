// The header from C++, and a vector read as the std::vector whose layout it has.
#include <tfptr.h>

#include <cassert>
#include <cstring>
#include <vector>

int main() {
    tfp_arena *arena;
    bool cleaned = false;
    assert(tfp_arena_new(nullptr, 0, &arena) == TFP_OK && tfp_arena_bump(arena, 8));
    auto clean = [](void *flag) { *static_cast<bool *>(flag) = true; };
    assert(tfp_arena_defer(arena, clean, &cleaned) == TFP_OK);
    tfp_arena_free(arena);
    assert(cleaned);

    const std::vector<int> numbers{1, 2, 3};
    tfp_vector vector{};
    assert(tfp_vector_splice(&vector, sizeof(int), 0, 0, numbers.data(), 3) == TFP_OK);
    static_assert(sizeof vector == sizeof numbers, "the layouts match");
    alignas(std::vector<int>) unsigned char same[sizeof vector];
    assert(*static_cast<std::vector<int> *>(std::memcpy(same, &vector, sizeof same)) == numbers);
    assert(tfp_block_data(tfp_block_of(vector.begin)) == vector.begin);
    tfp_vector_destroy(&vector);
    return tfp_shutdown();
}

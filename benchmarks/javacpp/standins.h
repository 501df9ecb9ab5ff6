// C++ types with the shape of TensorFlow's, so that JavaCPP can be timed without TensorFlow.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

struct Device {
    int number;
};

struct Shape {
    uint16_t sizes[8];
    int64_t count;

    void Assign(const int64_t *given, size_t rank) {
        count = 1;
        for (size_t i = 0; i < rank; i++)
            sizes[i] = (uint16_t)given[i],
            count = count < 0 || given[i] < 0 ? -1 : count * given[i];
        sizes[7] = (uint16_t)rank;
    }
};

struct Attrs {
    const void *shapes = nullptr;
    size_t shape_count = 0;
    int64_t capacity = -1;
    std::string_view container, shared_name;

    Attrs Shapes(const Shape *first, size_t count) const {
        return {first, count, capacity, container, shared_name};
    }
    Attrs Capacity(int64_t value) const {
        return {shapes, shape_count, value, container, shared_name};
    }
    Attrs Container(const char *text) const {
        return {shapes, shape_count, capacity, text, shared_name};
    }
    Attrs SharedName(const char *text) const {
        return {shapes, shape_count, capacity, container, text};
    }
};

struct Bytes {
    void *data;
    size_t length;
};

inline Bytes *copyBytes(const void *source, size_t length) {
    return new Bytes{std::memcpy(std::malloc(length), source, length), length};
}

inline void deleteBytes(Bytes *bytes) {
    std::free(bytes->data);
    delete bytes;
}

/* Stands in for libFuzzer: runs the target on each line of hexadecimal on standard input. */
#include "check.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

int main(void) {
    char *line = NULL;
    size_t room = 0, inputs = 0;
    for (; getline(&line, &room, stdin) > 0; inputs++) {
        size_t length = strlen(line) / 2;
        uint8_t *bytes = malloc(length);
        for (size_t i = 0; i < length; i++)
            CHECK_EQ(sscanf(line + 2 * i, "%2hhx", &bytes[i]), 1);
        LLVMFuzzerTestOneInput(bytes, length);
        free(bytes);
    }
    free(line);
    printf("%zu inputs\n", inputs);
    return 0;
}

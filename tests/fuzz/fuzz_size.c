/* The size parser. The first eight bytes are the whole that percentages refer to. */
#include "check.h"

#include <ctype.h>
#include <stdio.h>

/* The same sum in floating point: close enough to catch a wrong unit or a wrapped product. */
static long double estimate(const char *text, size_t whole) {
    char *unit;
    long double number = strtold(text, &unit);
    unit += strspn(unit, " \t\r\n\f\v");
    if (*unit == '%')
        return number * whole / 100;
    const char *prefixes = "bkmgtp", *prefix = *unit ? strchr(prefixes, tolower(*unit)) : prefixes;
    CHECK(prefix);
    return number * (UINT64_C(1) << 10 * (prefix - prefixes));
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length) {
    size_t whole, bytes = SIZE_MAX, again;
    if (length < sizeof whole)
        return 0;
    memcpy(&whole, input, sizeof whole);
    char *text = strndup((const char *)input + sizeof whole, length - sizeof whole), digits[32];
    tfp_status status = tfp_parse_size(text, whole, &bytes);
    if (status) {
        CHECK((status == TFP_INVALID || status == TFP_OVERFLOW) && bytes == SIZE_MAX);
    } else {
        long double error = estimate(text, whole) - bytes;
        CHECK(bytes <= INT64_MAX && error > -4 && error < 4);
        snprintf(digits, sizeof digits, "%zu", bytes);
        CHECK(!tfp_parse_size(digits, 0, &again) && again == bytes);
    }
    free(text);
    return 0;
}

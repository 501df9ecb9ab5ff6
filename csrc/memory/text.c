/* Statuses as text, and text as sizes. */
#include "internal.h"

const char *tfp_status_text(tfp_status status) {
    static const char *const texts[] = {
        [TFP_OK] = "success",
        [TFP_NO_MEMORY] = "the system is out of memory",
        [TFP_LIMIT] = "the request would pass max_bytes",
        [TFP_PHYSICAL_LIMIT] = "the request would pass max_physical_bytes",
        [TFP_INVALID] = "invalid argument",
        [TFP_OUT_OF_RANGE] = "out of range",
        [TFP_OVERFLOW] = "a number or a count is too large",
        [TFP_CLOSED] = "the object has been closed",
        [TFP_BUSY] = "the runtime still holds memory",
        [TFP_TIMEOUT] = "the deadline passed",
    };
    return (size_t)status < sizeof texts / sizeof *texts ? texts[status] : "unknown status";
}

__extension__ typedef unsigned __int128 wide_size;

static const char blanks[] = " \t\r\n\f\v", decimal_digits[] = "0123456789";

/* Not strncasecmp, by which "GIB" is not "GiB" in a Turkish locale. */
static bool is_word(const char *text, size_t length, const char *word) {
    if (length != strlen(word))
        return false;
    for (size_t i = 0; i < length; i++) {
        if ((text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]) != word[i])
            return false;
    }
    return true;
}

/* The bytes in one "k", "MB", "GiB" and so on, or 0. */
static uint64_t unit_bytes(const char *unit, size_t length) {
    static const char prefixes[] = "kKmMgGtT";
    if (!length || is_word(unit, length, "b"))
        return 1;
    const char *prefix = strchr(prefixes, *unit);
    if (!prefix ||
        !(length == 1 || is_word(unit + 1, length - 1, "b") || is_word(unit + 1, length - 1, "ib")))
        return 0;
    return UINT64_C(1024) << (prefix - prefixes) / 2 * 10;
}

tfp_status tfp_parse_size(const char *text, size_t whole, size_t *out) {
    const char *integer = text + strspn(text, blanks);
    size_t integer_length = strspn(integer, decimal_digits);
    const char *fraction = integer + integer_length + (integer[integer_length] == '.');
    size_t fraction_length = strspn(fraction, decimal_digits);
    const char *unit = fraction + fraction_length;
    unit += strspn(unit, blanks);
    size_t unit_length = strcspn(unit, blanks);
    if (!(integer_length + fraction_length) ||
        unit[unit_length + strspn(unit + unit_length, blanks)])
        return TFP_INVALID;

    bool percent = is_word(unit, unit_length, "%");
    uint64_t multiplier = percent ? whole : unit_bytes(unit, unit_length);
    bool splits_a_byte = multiplier == 1 && strspn(fraction, "0") < fraction_length;
    if (!percent && (!multiplier || splits_a_byte))
        return TFP_INVALID;

    wide_size bytes = 0, fraction_bytes = 0;
    for (size_t i = 0; i < integer_length; i++) {
        bytes = bytes * 10 + (unsigned)(integer[i] - '0');
        if (bytes > INT64_MAX)
            return TFP_OVERFLOW;
    }
    while (fraction_length--) {
        unsigned digit = (unsigned)(fraction[fraction_length] - '0');
        fraction_bytes = (fraction_bytes + (wide_size)digit * multiplier) / 10;
    }
    bytes = (bytes * multiplier + fraction_bytes) / (percent ? 100 : 1);
    if (bytes > INT64_MAX)
        return TFP_OVERFLOW;
    *out = (size_t)bytes;
    return TFP_OK;
}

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

/* The bytes in one "k", "MB", "Gi", "GiB" and so on, or 0. */
static uint64_t unit_bytes(const char *unit, size_t length) {
    static const char prefixes[] = "kKmMgGtTpP", *const endings[] = {"", "b", "i", "ib"};
    if (!length || is_word(unit, length, "b") || is_word(unit, length, "byte") ||
        is_word(unit, length, "bytes"))
        return 1;
    const char *prefix = strchr(prefixes, *unit);
    for (size_t i = 0; prefix && i < sizeof endings / sizeof *endings; i++) {
        if (is_word(unit + 1, length - 1, endings[i]))
            return UINT64_C(1024) << (prefix - prefixes) / 2 * 10;
    }
    return 0;
}

/* Digits with at most one full stop among them. An exponent moves the point away from that. */
typedef struct {
    const char *text;
    ptrdiff_t before_stop, length, point;
} decimal;

static unsigned decimal_digit(const decimal *number, ptrdiff_t index) {
    if (index < 0 || index >= number->length)
        return 0;
    return (unsigned)(number->text[index + (index >= number->before_stop)] - '0');
}

/* Returns the text after the number, or NULL if there is no number. */
static const char *decimal_read(const char *text, decimal *number) {
    enum { MAX_EXPONENT = 9999 };
    text += *text == '+';
    size_t before = strspn(text, decimal_digits);
    const char *rest = text + before + (text[before] == '.');
    size_t after = strspn(rest, decimal_digits);
    *number = (decimal){text, (ptrdiff_t)before, (ptrdiff_t)(before + after), (ptrdiff_t)before};
    rest += after;
    if (*rest == 'e' || *rest == 'E') {
        bool negative = rest[1] == '-';
        rest += negative || rest[1] == '+' ? 2 : 1;
        if (!strspn(rest, decimal_digits))
            return NULL;
        ptrdiff_t exponent = 0;
        for (; *rest >= '0' && *rest <= '9'; rest++) {
            if ((exponent = exponent * 10 + (*rest - '0')) > MAX_EXPONENT)
                return NULL;
        }
        number->point += negative ? -exponent : exponent;
    }
    return number->length ? rest : NULL;
}

tfp_status tfp_parse_size(const char *text, size_t whole, size_t *out) {
    decimal number;
    const char *unit = decimal_read(text + strspn(text, blanks), &number);
    if (!unit)
        return TFP_INVALID;
    unit += strspn(unit, blanks);
    size_t unit_length = strcspn(unit, blanks);
    bool percent = is_word(unit, unit_length, "%");
    uint64_t multiplier = percent ? whole : unit_bytes(unit, unit_length);
    if ((!percent && !multiplier) || unit[unit_length + strspn(unit + unit_length, blanks)])
        return TFP_INVALID;

    wide_size bytes = 0, fraction_bytes = 0;
    for (ptrdiff_t i = number.length - 1; i >= number.point; i--) {
        unsigned digit = decimal_digit(&number, i);
        if (digit && multiplier == 1 && !percent) /* it would split a byte */
            return TFP_INVALID;
        fraction_bytes = (fraction_bytes + (wide_size)digit * multiplier) / 10;
    }
    for (ptrdiff_t i = 0; i < number.point; i++) {
        bytes = bytes * 10 + decimal_digit(&number, i);
        if (bytes > INT64_MAX)
            return TFP_OVERFLOW;
    }
    bytes = (bytes * multiplier + fraction_bytes) / (percent ? 100 : 1);
    if (bytes > INT64_MAX)
        return TFP_OVERFLOW;
    *out = (size_t)bytes;
    return TFP_OK;
}

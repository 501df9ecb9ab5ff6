#include "check.h"

TEST(sizes_are_read_exactly) {
    static const struct {
        const char *text;
        size_t bytes;
    } cases[] = {{"0", 0},
                 {"10b", 10},
                 {" 7 B\r\n", 7},
                 {"1.00", 1},
                 {"1k", KIB},
                 {"1 KiB", KIB},
                 {".5KB", 512},
                 {"512M", 512 * MIB},
                 {"1.5 GIB", 1536 * MIB},
                 {"2t", MIB * 2 * MIB},
                 {"0.1k", 102},
                 {"0.99999999999999999999999999999999k", 1023},
                 {"512Mi", 512 * MIB},
                 {"1ki", KIB},
                 {"2 Pi", (size_t)2 << 50},
                 {"3 Bytes", 3},
                 {"1e9", 1000000000},
                 {"+1.5E+09", 1500000000},
                 {"129e6", 129000000},
                 {"1200e-2", 12},
                 {"5e-1k", 512},
                 {"1e-2G", 10737418},
                 {"0e9999", 0},
                 {"50%", 500},
                 {"12.5 %", 125},
                 {"9223372036854775807", INT64_MAX}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t bytes;
        CHECK_OK(tfp_parse_size(cases[i].text, 1000, &bytes));
        CHECK_EQ(bytes, cases[i].bytes);
    }
}

TEST(other_text_is_refused) {
    static const char *const invalid[] = {
        "",   " ",  ".",    "k",   "-1",    "1.5",     "1.5b", "1 2",   "1k b", "1i",
        "1e", "e3", "1e-1", "1e+", "1e3.0", "1e10000", "1kii", "1.2.3", "0x10", "1%%"};
    size_t bytes = 7;
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        CHECK_EQ(tfp_parse_size(invalid[i], 1000, &bytes), TFP_INVALID);
    CHECK_EQ(tfp_parse_size("9223372036854775808", 0, &bytes), TFP_OVERFLOW);
    CHECK_EQ(tfp_parse_size("1e19", 0, &bytes), TFP_OVERFLOW);
    CHECK_EQ(tfp_parse_size("8388608T", 0, &bytes), TFP_OVERFLOW);
    CHECK_EQ(tfp_parse_size("9223372036854775807%", SIZE_MAX, &bytes), TFP_OVERFLOW);
    CHECK_EQ(bytes, 7);
}

TEST(each_status_has_its_own_text) {
    for (int status = TFP_OK; status <= TFP_TIMEOUT; status++) {
        CHECK(strcmp(tfp_status_text((tfp_status)status), tfp_status_text((tfp_status)1000)));
        for (int other = TFP_OK; other < status; other++)
            CHECK(strcmp(tfp_status_text((tfp_status)status), tfp_status_text((tfp_status)other)));
    }
}

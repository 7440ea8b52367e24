/* The helpers that work on several bytes at once, against the plain way. */
#include "util/str.h"

#include "check.h"
#include "util/random.h"

#define MAX_LENGTH 70

static void test_case_is_ignored_for_letters_alone(void)
{
    char a[17], b[17];

    for (size_t len = 1; len <= sizeof a; len++) {
        for (size_t at = 0; at < len; at++) {
            memset(a, 'Q', len);
            memset(b, 'q', len);
            for (int pair = 0; pair < 256 * 4; pair++) {
                static const int differences[] = {0, 0x20, 0x80, 0xA0};
                a[at] = (char)(pair / 4);
                b[at] = (char)(pair / 4 ^ differences[pair % 4]);
                CHECK(pg_str_ieq((pg_str){a, len}, (pg_str){b, len}) ==
                      (pg_ascii_lower(a[at]) == pg_ascii_lower(b[at])));
            }
        }
    }
}

static void test_a_short_copy_writes_its_bytes_and_no_others(void)
{
    char from[MAX_LENGTH], to[MAX_LENGTH + 2];

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (char)(i + 1);
    for (size_t len = 0; len <= sizeof from; len++) {
        memset(to, 0, sizeof to);
        pg_copy_short(to + 1, (pg_str){from, len});
        CHECK(to[0] == 0 && memcmp(to + 1, from, len) == 0 && to[len + 1] == 0);
    }
}

static void test_a_uuid_is_of_version_4_and_random_in_every_other_digit(void)
{
    static const char digits[] = "0123456789abcdef";
    static const char form[] = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx";
    unsigned seen[PG_UUID_LEN] = {0};
    char id[PG_UUID_LEN];

    for (int i = 0; i < 2000; i++) {
        pg_random_uuid(id);
        for (size_t at = 0; at < sizeof id; at++) {
            const char *digit = id[at] ? strchr(digits, id[at]) : NULL;
            CHECK(form[at] == '-' ? id[at] == '-' : digit != NULL);
            seen[at] |= digit ? 1U << (digit - digits) : 0;
        }
    }
    for (size_t at = 0; at < sizeof id; at++)
        CHECK(seen[at] == (form[at] == 'x'   ? 0xFFFFU
                           : form[at] == 'y' ? 0x0F00U
                           : form[at] == '4' ? 1U << 4
                                             : 0));
}

int main(void)
{
    test_case_is_ignored_for_letters_alone();
    test_a_short_copy_writes_its_bytes_and_no_others();
    test_a_uuid_is_of_version_4_and_random_in_every_other_digit();
    return 0;
}

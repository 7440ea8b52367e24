/* The multipart reader, compared with a search of the whole body. */
#pragma once

#include "fuzz.h"

void check_form(pg_str content_type, pg_str body);

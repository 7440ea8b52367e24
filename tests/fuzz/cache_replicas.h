/* Another replica's changes to buckets, pins and the prefix index, through the real binding. */
#pragma once

#include "fuzz.h"

void check_changes(pg_str batch);

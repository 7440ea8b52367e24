/* The stores behind perigee.core.shared and perigee.core.limit. Both live as long as the process.
 */
#pragma once

#include "store/dict.h"
#include "store/limiter.h"

pg_dict *pg_lua_dict(void);
pg_limiter *pg_lua_limiter(void);

-- What the writer of --record-trace and its reader, `perigee simulate`, agree on.
-- The format is users' stored data: a change of its meaning needs a new version.
return { VERSION = 1, LINE_START = '{"perigee_trace":', MAX_TOKENS = 10000000 }

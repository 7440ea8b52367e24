---@meta perigee.core.server
local M = {}

---@alias perigee.Abandonment "client_left"|"timeout"|"shutting_down"|"internal_error"

-- Sets the process's limits. Call it before any worker starts.
---@param settings perigee.Settings
function M.configure(settings) end

---@param ca_file? string trusted as well as the system's authorities
---@return true? ok
---@return string? problem
function M.init_tls(ca_file) end

---@param host string
---@param port integer
---@param count integer
---@return integer[]? sockets
---@return integer|string port_or_problem
function M.listen(host, port, count) end

-- `dispatch` runs as the task of each new exchange on this thread. If the client leaves, time is
-- up or it raises, that task is dropped and `abandon` runs instead.
---@param dispatch fun(tag: any)
---@param abandon fun(s: perigee.State, why: perigee.Abandonment)
function M.set_handlers(dispatch, abandon) end

---@param socket integer
---@param tag? integer
---@param is_public? boolean so perigee.core.access applies to it
function M.accept(socket, tag, is_public) end

-- Runs an exchange with no client, and waits for its whole answer.
---@param tag any
---@param method "GET"|"POST"
---@param target string
---@param headers table<string, string|number>
---@param body string
---@param timeout? number
---@return integer? status
---@return table<string, string>|string headers_or_problem
---@return string? body
function M.subrequest(tag, method, target, headers, body, timeout) end

-- Each of these subrequests ends as if its client had left, and its caller gets "cancelled".
---@param states table<perigee.State, true>
function M.cancel_subrequests(states) end

---@return table<string, any> counts queued, detached_legs and buffered_bytes, for the process
function M.counts() end

-- Takes one from the process's budget for retries.
---@param ratio number of the last ten seconds' requests
---@param floor number each second, on top of that
---@param inflight number stands for those requests, if it is more
---@return boolean
function M.take_retry(ratio, floor, inflight) end

-- Asks this thread's streams from that backend to move.
---@param backend perigee.core.Backend
---@param is_hung? boolean so requests that have no head yet are told too
function M.evacuate(backend, is_hung) end

-- Closes this thread's listeners and idle connections. The others close after their answer.
---@param spared_tag? integer of a listener that stays
function M.drain(spared_tag) end

-- Interrupts this thread's open requests, as "shutting_down".
---@return integer count
function M.give_up() end

---@return boolean # in a drain: whether this thread has a request, or an answer to finish sending
function M.is_busy() end

return M

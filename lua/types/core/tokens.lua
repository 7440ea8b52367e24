---@meta perigee.core.tokens
-- The running job's prompt as token ids, which never enter Lua. The job keeps the last that were
-- read, until its stream's first token.
---@class perigee.core.tokens
local M = {}

---@param s perigee.State
---@param model string as the engine knows it
---@param salt string
---@param name string of the body's member that has the ids
---@return integer? count
---@return "not_ids"|"no_room"|nil
function M.read(s, model, salt, name) end

-- Waits for the backend's /tokenize.
---@param s perigee.State
---@param model string
---@param salt string
---@param backend perigee.core.Backend
---@param body string
---@param authorization string?
---@param timeout number
---@return integer? count
---@return integer|string|nil problem a status, "timeout", "not_ids", "no_room" or a sentence
function M.ask(s, model, salt, backend, body, authorization, timeout) end

-- Says that the ids are those of the prompt as it was last read.
---@param s perigee.State
---@param count integer
---@return boolean has_ids still
function M.use(s, count) end

---@param s perigee.State
---@return boolean # whether the prompt, as it was last read, has media or ids
function M.has_fixed_tokens(s) end

---@param s perigee.State
---@param backend perigee.core.Backend
---@param estimate integer the result, where the exact index cannot tell
---@return integer
function M.cached(s, backend, estimate) end

return M

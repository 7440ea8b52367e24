---@meta perigee.core.reading
-- How C reads answers that are not in OpenAI's shape.
local M = {}

---@class perigee.core.Reading

-- A meaning; a place, as in "content.*.text"; perhaps the JSON that the value must be; and perhaps
-- the finish reason that this stands for.
---@alias perigee.core.Rule string[]

-- The result is never collected.
---@param rules perigee.core.Rule[]
---@param streams_lines? boolean
---@return perigee.core.Reading
function M.new(rules, streams_lines) end

-- Call in the turn in which the leg has started.
---@param s table
---@param leg integer
---@param reading perigee.core.Reading
---@param has_history? boolean the engine adds earlier turns to the prompt
function M.use(s, leg, reading, has_history) end

---@param s table
---@param leg integer
---@return string? id as JSON
---@return boolean has_output
function M.answer_id(s, leg) end

return M

---@meta perigee.core.json
---@class perigee.core.json
---@field null lightuserdata JSON's null; the same value as cjson.null
local M = {}

-- JSON text that `encode` writes as it is. `tostring` gives the text.
---@class perigee.JsonRaw

-- Marks a table as an array, so that it is `[]` when empty. Raises if it has another metatable.
---@param list? table a new one if nil
---@return table list
function M.array(list) end

-- Marks a table as an object. Raises if it has another metatable.
---@param members? table a new one if nil
---@return table members
function M.object(members) end

-- Arrays and objects come back marked. A byte order mark is ignored.
---@param text string
---@return any value nil if the text is invalid
---@return string? problem
function M.decode(text) end

-- Keys are sorted, an unmarked empty table is `{}`, nil is `null`, and invalid UTF-8 becomes
-- U+FFFD. Raises for what JSON cannot hold.
---@param value any
---@return string text
function M.encode(value) end

-- Raises if the text is invalid.
---@param text string
---@return perigee.JsonRaw
function M.raw(text) end

---@param text string
---@return string? value the text without a byte order mark or white space around it
---@return string? problem the cause, and its offset in bytes from 0
function M.validate(text) end

-- Walks an array without decoding it.
---@param text string
---@return (fun(): string?)? next_entry gives each entry's own text
---@return string? problem
function M.each_raw(text) end

-- Up to eight top-level members, in one pass. Invalid text has none.
---@param text string
---@param ... string
---@return boolean is_object
---@return string? ... their JSON
function M.pick(text, ...) end

-- The functions below raise on invalid JSON, a malformed place or a refused edit.

---@param text string
---@param place perigee.Place
---@return any value nil if there is none
function M.get(text, place) end

---@param text string
---@param place perigee.Place
---@return string? raw
function M.get_raw(text, place) end

---@param text string
---@param place perigee.Place
---@param characters integer
---@return string?
function M.get_start(text, place, characters) end

---@param text string
---@param place perigee.Place
---@return integer? length the entries of an array or object, or the bytes of a string
function M.len(text, place) end

-- Makes missing parents. The position after an array's last appends.
---@param text string
---@param place perigee.Place
---@param raw string? nil removes
---@return string text
function M.set_raw(text, place, raw) end

-- Inserts at the position that ends the place, or else appends to the array that it names.
---@param text string
---@param place perigee.Place
---@param raw string
---@return string text
function M.insert_raw(text, place, raw) end

return M

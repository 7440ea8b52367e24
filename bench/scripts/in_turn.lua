-- The least that a user's policy can do: it looks at no backend.
local turn = 0

return {
  ---@param backends perigee.Backend[]
  route = function(_, backends)
    turn = turn % #backends + 1
    return backends[turn]
  end,
}

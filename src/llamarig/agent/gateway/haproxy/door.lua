-- Answers the connections that the door does not let in.

local replies = require("replies")

local door = {}

local function turn_away(txn, refusal)
    txn.res:send(replies.whole_refusal(refusal))
    return txn:done()
end

function door.refuse_crowd(txn)
    return turn_away(txn, "too_many_connections")
end

-- It is called once the headers are complete, or have become too long.
function door.check_headers(txn)
    if not txn.sf:req_payload(0, 0):find("\n\r?\n") then return turn_away(txn, "headers_too_large") end
end

return door

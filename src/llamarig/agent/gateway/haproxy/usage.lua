-- What the hosts need to know of the requests for their models: which are in use, and which are waited for.

local clock = require("clock")
local slots = require("slots")

local FRESH_SECONDS = 0.5 -- a request that waits says so more often than this, until its client leaves

local wanted = {} -- by replica: when a request last waited for its load
local used = {} -- by replica: whether it has had work since its host was last told that it had none left

local usage = {}

function usage.note_waiting(replica)
    wanted[replica.id] = clock.now()
end

function usage.note_work(replica)
    used[replica.id], wanted[replica.id] = true, nil
end

function usage.is_waited_for(replica)
    return clock.now() - (wanted[replica.id] or 0) < FRESH_SECONDS
end

-- `requests used waited_for`; the last two are 0 or 1. A request that only looks counts only towards the first.
function usage.tell(context, replica)
    local requests, was_used = slots.taken(context, replica), used[replica.id]
    if requests == 0 then used[replica.id] = nil end
    return ("%d %d %d"):format(requests, was_used and 1 or 0, usage.is_waited_for(replica) and 1 or 0)
end

return usage

-- What the hosts need to know of the requests for their models: which are in use, and which are waited for.

local clock = require("clock")
local slots = require("slots")

local FRESH_SECONDS = 0.5 -- a request that waits says so more often than this, until its client leaves

local wanted = {} -- by replica: when a request last waited for its load
local told_of_wait = {} -- by replica: whether its host last heard that it is waited for
local work = {} -- by replica, until its host is told of the end: when it was `seen` at it, and whether it `has_ended`

local usage = {}

function usage.note_waiting(replica)
    wanted[replica.id] = clock.now()
end

function usage.note_work(replica)
    work[replica.id], wanted[replica.id] = { seen = clock.now() }, nil
end

function usage.is_waited_for(replica)
    return clock.now() - (wanted[replica.id] or 0) < FRESH_SECONDS
end

-- Whether its host should hear of it at once: that it is waited for, or no longer is.
function usage.is_urgent(replica)
    return told_of_wait[replica.id] or usage.is_waited_for(replica)
end

-- No Lua sees a request end, so this is called often.
function usage.follow_work(context, replica)
    local its_work = work[replica.id]
    if not its_work or its_work.has_ended then return end
    if slots.taken(context, replica) > 0 then its_work.seen = clock.now() else its_work.has_ended = true end
end

-- `requests quiet waited_for`: the milliseconds since it had work, or `-` if there is no news of that; and 0 or 1.
-- A request that only looks counts only towards the first.
function usage.tell(context, replica)
    usage.follow_work(context, replica)
    local its_work, quiet = work[replica.id], "-"
    if its_work then quiet = its_work.has_ended and math.ceil(1000 * (clock.now() - its_work.seen)) or 0 end
    if its_work and its_work.has_ended then work[replica.id] = nil end
    told_of_wait[replica.id] = usage.is_waited_for(replica)
    return ("%d %s %d"):format(slots.taken(context, replica), quiet, told_of_wait[replica.id] and 1 or 0)
end

return usage

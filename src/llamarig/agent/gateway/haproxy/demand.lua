-- Chooses the replica that is to load a model which none has loaded. All who wait for the model share that load.

local lab = require("lab")
local replicas = require("replicas")
local reports = require("reports")
local slots = require("slots")
local usage = require("usage")

local HEARD_SECONDS = 3 -- a host that has not polled within these would not hear of the request

local demand = {}

local function busy_models(context, host)
    local count = 0
    for _, replica in pairs(lab.replicas) do
        if replica.host == host and (slots.taken(context, replica) > 0 or usage.is_waited_for(replica)) then
            count = count + 1
        end
    end
    return count
end

-- Nil where none can. One that is loading comes first, then one that others wait for, then the quietest host's.
function demand.choose(context, model)
    local idle = {}
    for _, replica in ipairs(model.replicas) do
        if (reports.seconds_since_poll(replica.host) or math.huge) < HEARD_SECONDS then
            local state = replicas.state(replica)
            if state == "waking" then return replica end
            if state == "idle" then idle[#idle + 1] = replica end
        end
    end
    if #idle < 2 then return idle[1] end
    local quietest, fewest = nil, math.huge
    for _, replica in ipairs(idle) do
        if usage.is_waited_for(replica) then return replica end
        local busy = busy_models(context, replica.host)
        if busy < fewest then quietest, fewest = replica, busy end
    end
    return quietest
end

return demand

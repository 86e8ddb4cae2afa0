-- Whether a replica may be given requests: its health check must pass, and its host must not object.

local clock = require("clock")
local lab = require("lab")
local reports = require("reports")

local FIRST_WORD_SECONDS = 3 -- how long a host that should report gets to object to a server that has come up
local CHECK_CACHE_SECONDS = 0.01
local JUST_LOADED_SECONDS = 2

local enrolled = Map.new(lab.folder .. "/replicas.map", Map._str) -- `stopped|slots|context`
local checks = {} -- by ID
local vouched_for = {} -- by ID: the load
local started

core.register_init(function() started = clock.now() end)

local replicas = {}

local function as_enrolled(replica)
    local state, slots, context = (enrolled:lookup(replica.id) or "running|0|0"):match("(%a+)|(%d+)|(%d+)")
    return { state = state, slots = tonumber(slots), context = tonumber(context) }
end

function replicas.check(replica)
    local check = checks[replica.id]
    if not check or clock.now() - check.read > CHECK_CACHE_SECONDS then
        local stats = core.backends[replica.id].servers.replica:get_stats()
        local outcome = (stats.check_status or ""):match("[%w/]+") or ""
        check = {
            read = clock.now(),
            is_up = stats.status:find("^UP"),
            passes = stats.status:find("^UP") and outcome == "L7OK", -- a new worker takes an unchecked server for up
            seconds = stats.lastchg,
            outcome = outcome,
            code = stats.check_code or 0,
        }
        checks[replica.id] = check
    end
    return check
end

-- Its host has just seen it answer on this port, so its waiters need not wait for the next health check too.
local function state_after(load, replica)
    if vouched_for[replica.id] ~= load then
        vouched_for[replica.id], checks[replica.id] = load, nil
        core.backends[replica.id].servers.replica:check_force_up()
    end
    return replicas.check(replica).is_up and "serving" or "waking"
end

-- One of those in `ReplicaState` of protocol/gateway.py.
function replicas.state(replica)
    local said = reports.state(replica)
    if said and said ~= "serving" then return said end
    local load = said and reports.load(replica)
    if load and load.port == replica.port and clock.now() - load.ended < JUST_LOADED_SECONDS then
        return state_after(load, replica)
    end
    local check = replicas.check(replica)
    if said then return check.passes and "serving" or "down" end
    if check.passes then
        local awaits_word = replica.reports and check.seconds < FIRST_WORD_SECONDS
        return awaits_word and "loading" or "serving"
    end
    if check.outcome == "INI" then return "loading" end
    if as_enrolled(replica).state ~= "stopped" then return "down" end
    local may_have_started = replica.reports and clock.now() - started < FIRST_WORD_SECONDS
    return may_have_started and "loading" or "stopped"
end

-- Its slots and context; 0 where they are not known.
function replicas.figures(replica)
    return reports.figures(replica) or as_enrolled(replica)
end

return replicas

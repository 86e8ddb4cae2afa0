-- What each host last said of its services.
--
-- A report is a line `boot stamp`, and a line `name state slots context` for each service.
-- Where its clients are to be refused, `seconds message` follows: when to try again, and why.
-- For one that is `waking`, which is to be loaded on demand, its port follows.
-- The answer has a line `name requests` for each, with the number that it has taken and not finished.
-- That to a poll has more figures; see usage.lua.

local clock = require("clock")
local lab = require("lab")
local replies = require("replies")
local slots = require("slots")
local usage = require("usage")

local TRUST_SECONDS = 3 -- that a service serves
local DISTRUST_SECONDS = 30 -- that it does not
local POLL_SECONDS = 1
local LOOK_MS = 20 -- while a poll is held

local latest = {} -- by host
local polled = {} -- by host: when its watchdog last did

local reports = {}

local function parse(text)
    local boot, stamp = text:match("^(%S+) (%d+)\n")
    if not boot then return nil end
    local report = { boot = boot, stamp = tonumber(stamp), received = clock.now(), services = {} }
    for name, state, count, context, rest in text:gmatch("\n(%S+) (%a+) (%d+) (%d+)([^\n]*)") do
        local seconds, message = rest:match("^ (%d+) (.+)")
        report.services[name] = {
            state = state,
            slots = tonumber(count),
            context = tonumber(context),
            port = tonumber(rest:match("^ (%d+)$") or ""),
            refusal = message and replies.from_a_host(state, message, tonumber(seconds)),
        }
    end
    return report
end

-- A host's watchdog and its activation both report, and one may overtake the other.
local function is_outdated(report, known)
    return known and known.boot == report.boot and known.stamp > report.stamp
        and report.received - known.received < DISTRUST_SECONDS
end

local function note_loads(report, earlier)
    for name, service in pairs(report.services) do
        local before = earlier and earlier.services[name]
        if before and service.state == "serving" then
            service.load = before.state == "waking" and { ended = clock.now(), port = before.port } or before.load
        end
    end
end

local function replicas_on(host)
    local found = {}
    for _, replica in pairs(lab.replicas) do
        if replica.host == host then found[#found + 1] = replica end
    end
    return found
end

local function any_is_urgent(own)
    for _, replica in ipairs(own) do
        if usage.is_urgent(replica) then return true end
    end
    return false
end

-- It ends early for a request that needs a load, and at a reload, so that the new worker hears from the host at once.
local function hold(applet, own)
    local deadline = clock.now() + POLL_SECONDS
    while clock.now() < deadline and applet.sf:stopping() ~= "1" and not any_is_urgent(own) do
        for _, replica in ipairs(own) do usage.follow_work(applet, replica) end
        core.msleep(LOOK_MS)
    end
end

local function answer(applet, own, figures_of)
    local lines = {}
    for _, replica in ipairs(own) do
        lines[#lines + 1] = ("%s %s\n"):format(replica.name, figures_of(applet, replica))
    end
    return table.concat(lines)
end

function reports.take(applet)
    local host = lab.hosts[applet:get_var("txn.reporter")]
    local report = parse(applet:get_var("txn.report") or "")
    if report and not is_outdated(report, latest[host]) then
        note_loads(report, latest[host])
        latest[host] = report
    end
    local own, is_poll = replicas_on(host), report and applet.qs == "poll"
    if is_poll then
        polled[host] = clock.now()
        hold(applet, own)
    end
    applet:set_status(report and 200 or 400)
    applet:start_response()
    applet:send(answer(applet, own, is_poll and usage.tell or slots.taken))
end

-- Nil where its host has said nothing that still counts.
function reports.state(replica)
    local report = latest[replica.host]
    if not report then return nil end
    local service = report.services[replica.name]
    local state = service and service.state or "stopped"
    local counts_for = state == "serving" and TRUST_SECONDS or DISTRUST_SECONDS
    if state ~= "unknown" and clock.now() - report.received <= counts_for then return state end
end

function reports.figures(replica)
    local report = latest[replica.host]
    if report and clock.now() - report.received <= DISTRUST_SECONDS then return report.services[replica.name] end
end

-- The one that its host has worded, if any.
function reports.refusal(replica)
    local service = reports.figures(replica)
    return service and service.refusal
end

-- The latest load on demand of the server that now serves: when it `ended`, and on which `port`.
function reports.load(replica)
    local service = reports.figures(replica)
    return service and service.load
end

function reports.seconds_since_poll(host)
    return polled[host] and clock.now() - polled[host]
end

return reports

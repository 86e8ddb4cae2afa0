-- What each host last said of its services.
--
-- A report is a line `boot stamp`, and a line `name state slots context` for each service.
-- Where its clients are to be refused, `seconds message` follows: when to try again, and why.
-- The answer has a line `name requests` for each, with the number that it has taken and not finished.

local clock = require("clock")
local lab = require("lab")
local replies = require("replies")
local slots = require("slots")

local TRUST_SECONDS = 3 -- that a service serves
local DISTRUST_SECONDS = 30 -- that it does not
local POLL_SECONDS = 1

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

-- It ends early at a reload, so that the new worker hears from the host at once.
local function hold(applet)
    local deadline = clock.now() + POLL_SECONDS
    while clock.now() < deadline and applet.sf:stopping() ~= "1" do core.msleep(50) end
end

local function requests_in_progress(applet, host)
    local lines = {}
    for _, replica in pairs(lab.replicas) do
        if replica.host == host then
            lines[#lines + 1] = ("%s %d\n"):format(replica.name, slots.taken(applet, replica))
        end
    end
    return table.concat(lines)
end

function reports.take(applet)
    local host = lab.hosts[applet:get_var("txn.reporter")]
    local report = parse(applet:get_var("txn.report") or "")
    if report and not is_outdated(report, latest[host]) then latest[host] = report end
    if report and applet.qs == "poll" then
        polled[host] = clock.now()
        hold(applet)
    end
    applet:set_status(report and 200 or 400)
    applet:start_response()
    applet:send(requests_in_progress(applet, host))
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

function reports.seconds_since_poll(host)
    return polled[host] and clock.now() - polled[host]
end

return reports

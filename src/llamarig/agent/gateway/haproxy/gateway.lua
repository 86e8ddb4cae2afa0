-- What HAProxy's configuration language cannot say. `lab.lua` has the settings and the models.

local desk = require("desk")
local door = require("door")
local inspection = require("inspection")
local meter = require("meter")
local models = require("models")
local reports = require("reports")

core.register_action("refuse_crowd", { "tcp-req" }, door.refuse_crowd)
core.register_action("check_headers", { "tcp-req" }, door.check_headers)

core.register_service("take_report", "http", reports.take)
core.register_service("show_replicas", "http", inspection.show_replicas)
core.register_service("show_models", "http", models.show)

core.register_action("begin_request", { "http-req" }, meter.begin)
core.register_fetches("finish_request", meter.finish)
if core.register_filter then core.register_filter("meter", meter.Filter, function(filter) return filter end) end

core.register_action("read_request", { "tcp-req" }, desk.read_request)
core.register_action("wait_for_slot", { "tcp-req" }, desk.wait_for_slot)
core.register_action("send_request", { "tcp-req" }, desk.send_request)

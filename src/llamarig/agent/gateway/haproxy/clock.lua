local clock = {}

-- In seconds.
function clock.now()
    local time = core.now()
    return time.sec + time.usec / 1e6
end

return clock

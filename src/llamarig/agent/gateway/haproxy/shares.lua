local shares = {}

-- Nobody may hold more of a limited thing than is still free, so one person gets half, and leaves room for others.
function shares.has_room(mine, everyones, limit)
    return mine < limit - everyones
end

return shares

-- Deducts up to `requested` units from a segment, and never goes below zero.
local key, initial_units, requested = KEYS[1], ARGV[1], tonumber(ARGV[2])
local remaining = redis.call('GET', key)
if not remaining then
  redis.call('SET', key, initial_units, 'PX', ARGV[3])
  remaining = initial_units
end
local deducted = math.min(tonumber(remaining), requested)
if deducted > 0 then redis.call('DECRBY', key, deducted) end
return deducted

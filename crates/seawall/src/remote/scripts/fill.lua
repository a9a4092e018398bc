#!lua
local function fill(key, expected, entry, ttl)
  if (redis.call('GETEX', key) or ''):sub(49, 56) ~= expected then return 0 end
  if ttl == '0' then redis.call('SET', key, entry) else redis.call('SET', key, entry, 'PX', ttl) end
  return 1
end
local done = {}
for n, key in ipairs(KEYS) do done[n] = fill(key, unpack(ARGV, 3 * n - 2, 3 * n)) end
return done[2] and done or done[1]

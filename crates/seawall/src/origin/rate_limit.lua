-- One sorted set holds the time when the bucket is full again, and the instances that recently used it.
local key, instance = KEYS[1], ARGV[1]
local interval, burst, max_wait = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local full_at = tonumber(redis.call('ZSCORE', key, 'full')) or now
-- The upper bound applies only after the clock was set back.
full_at = math.min(math.max(full_at, now), now + burst * interval + 1e6)
local delay = math.max(full_at - (burst - 1) * interval - now, 0)
if delay <= max_wait then full_at = full_at + interval else delay = -1 end
redis.call('ZADD', key, full_at, 'full', now, instance)
redis.call('ZREMRANGEBYSCORE', key, '-inf', now - 6e7)
redis.call('PEXPIRE', key, math.ceil((full_at - now) / 1000) + 60000)
return { math.ceil(delay), redis.call('ZCARD', key) - 1 }

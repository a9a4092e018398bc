-- Deletes an entry, but never foreign data. With a replica lag, leaves a lag marker.
local key, magic, marker, lag = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])
local start = redis.pcall('GETRANGE', key, 0, #magic - 1)
if type(start) == 'table' and start.err:sub(1, 9) ~= 'WRONGTYPE' then return start end
if start ~= magic and redis.call('EXISTS', key) == 1 then return 0 end
redis.call('DEL', key)
if lag > 0 then
  local time = redis.call('TIME')
  local lag_until = (time[1] * 1000 + lag) * 1000 + time[2]
  redis.call('SET', key, marker .. struct.pack('>i8', lag_until), 'PX', ARGV[3])
end
return 1

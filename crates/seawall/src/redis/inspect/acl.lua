-- Each argument is a call as a JSON array. Returns 1 for each allowed call, else 0, and runs none.
if not redis.acl_check_cmd then return redis.error_reply('ERR no acl_check_cmd') end
local allowed = {}
for index, call in ipairs(ARGV) do
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(cjson.decode(call)))
  allowed[index] = (is_known and is_allowed) and 1 or 0
end
return allowed

-- Gets the paths on standard input in turn. Prints the number of answers, the number of errors and the seconds.

local requests, turn = {}, 0

function init()
  for path in io.lines() do
    table.insert(requests, wrk.format("GET", path))
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local errors = summary.errors
  print(summary.requests, errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6)
end

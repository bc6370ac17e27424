// graphile-worker's side of the benchmark: `install`, or `work SLOTS`. The jobs are those of apps/job.py.

const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Logger, run, runMigrations } = require("graphile-worker");

const { BENCH_DATABASE_URL: connectionString, BENCH_TALLY: tally } = process.env;
const tuning = JSON.parse(process.env.BENCH_TUNING);
const [command, slots] = [process.argv[2], Number(process.argv[3])];

// Node cannot map the tally into memory, so starts go to a file that the harness adds to it.
const log = fs.openSync(`${tally}.log`, "a");
let starts = [];

function record({ number }) {
  const [seconds, nanoseconds] = process.hrtime();
  if (starts.push(number, seconds + nanoseconds / 1e9) === 2) {
    setTimeout(() => {
      fs.writeSync(log, Float64Array.from(starts));
      starts = [];
    }, 10);
  }
}

let running = 0;
let fleetHasStarted;

async function waitForFleet() {
  fs.writeFileSync(`${tally}.worker-${process.pid}`, "");
  while (!fs.existsSync(`${tally}.go`)) await sleep(20);
}

async function takeAMoment(order) {
  if (++running > slots) fs.writeFileSync(`${tally}.overrun`, "");
  await (fleetHasStarted ??= waitForFleet());
  record(order);
  await sleep(2 + (order.number % 7));
  running--;
}

const logger = new Logger(() => (level, message) => level === "error" && console.error(message));

if (command === "install") {
  runMigrations({ connectionString, logger });
} else {
  const worker = {
    connectionString,
    concurrentJobs: tuning.concurrent_jobs ?? slots,
    maxPoolSize: tuning.connections,
    localQueue: { size: tuning.local_queue },
    completeJobBatchDelay: tuning.complete_delay_ms,
    failJobBatchDelay: tuning.complete_delay_ms,
  };
  run({ logger, preset: { worker }, taskList: { plain: tuning.fleet ? takeAMoment : record } });
}

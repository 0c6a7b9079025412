# A worker thread, a child process, the thread pool's file I/O, and a Unix socket.
cat >main.mjs <<'END'
import { spawn } from "child_process";
import { once } from "events";
import { readFile, writeFile } from "fs/promises";
import { connect, createServer } from "net";
import { Worker } from "worker_threads";

const source = "require('worker_threads').parentPort.postMessage(6 * 7)";
const [answer] = await once(new Worker(source, { eval: true }), "message");
const [status] = await once(spawn("sh", ["-c", "exit 7"]), "exit");
await writeFile("file", Buffer.alloc(1e6, "x"));
const { length } = await readFile("file");
const server = createServer((client) => client.pipe(client)).listen("socket");
const [echo] = await once(connect("socket").end("ping"), "data");
server.close();
console.log(`worker ${answer}, child ${status}, file ${length}, socket ${echo}`);
END
node main.mjs

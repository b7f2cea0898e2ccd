// Recurses and encodes the results as JSON for some seconds.
const paths = (steps) => (steps < 2 ? 1 : paths(steps - 1) + paths(steps - 2));
const respond = () => JSON.stringify([...Array(200).keys()].map((index) => paths(index % 18)));

const end = Date.now() + 1000 * Number(process.argv[2]);
while (Date.now() < end) respond();

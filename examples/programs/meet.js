// Two friends win if both stand on the green square within 12 steps. See docs/reference/programs.md.
const SIZE = 7;
const MOVES = [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]];
const games = []; // One process plays many copies.

const add = (a, b) => [a[0] + b[0], a[1] + b[1]];
const offset = (a, b) => [(b[0] - a[0]) / SIZE, (b[1] - a[1]) / SIZE];
const apart = (a, b) => Math.abs(a[0] - b[0]) + Math.abs(a[1] - b[1]);
const distance = ({ friends, goal }) => apart(friends[0], goal) + apart(friends[1], goal);
const inside = (square) => square.every((x) => x >= 0 && x < SIZE);
const show = ({ friends, goal }) => ({
  observations: friends.map((me, i) => [...offset(me, goal), ...offset(me, friends[1 - i])]),
  masks: friends.map((me) => MOVES.map((move) => inside(add(me, move)))),
});

const answers = {
  describe: () => ({
    agents: [0, 1].map((i) => ({ name: `friend_${i}`, observation: 4, action: MOVES.length })),
    max_episode_steps: 12, masks: true, save: true, render: true,
  }),
  reset({ copy, seed }) {
    // Math.random takes no seed, so the same episode could not be played again with it.
    const bytes = require("node:crypto").createHash("sha256").update(`${seed}`).digest();
    const square = (i) => [bytes[2 * i] % SIZE, bytes[2 * i + 1] % SIZE];
    games[copy] = { friends: [square(0), square(1)], goal: square(2) };
    return show(games[copy]);
  },
  step({ copy, actions }) {
    const game = games[copy];
    const before = distance(game);
    game.friends = game.friends.map((me, i) => add(me, MOVES[actions[i]]));
    const won = distance(game) === 0;
    const rewards = (before - distance(game)) / 10 + (won ? 1 : -0.05);
    return { ...show(game), rewards, terminated: won, info: { won } };
  },
  save: ({ copy }) => ({ saved: games[copy] }),
  load({ copy, saved }) {
    games[copy] = saved;
    return {};
  },
  render({ copy }) {
    const { friends, goal } = games[copy];
    const pixels = Array.from({ length: SIZE }, () => Array(SIZE).fill([235, 235, 235]));
    const colors = [[60, 170, 90], [40, 100, 220], [240, 140, 30]];
    [goal, ...friends].forEach(([x, y], i) => (pixels[y][x] = colors[i]));
    return { pixels };
  },
};

require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const message = JSON.parse(line);
  console.log(JSON.stringify(answers[message.type](message)));
});

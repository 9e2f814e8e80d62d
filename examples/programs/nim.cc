// Nim: two players take one to three stones in turn, and whoever takes the last one wins.
// It needs nlohmann/json, which Debian calls nlohmann-json3-dev. See docs/reference/programs.md.
//
//   g++ -std=c++17 -o nim examples/programs/nim.cc

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

using nlohmann::json;

constexpr int kMostStones = 15;
constexpr int kMostTaken = 3;

struct Game {
  int stones;
  int turn;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Game, stones, turn)

json Describe() {
  json reply = {{"masks", true}, {"save", true}, {"render", true}};
  for (std::string team : {"red", "blue"}) {
    std::string name = team + "_0";
    reply["agents"].push_back(
        {{"name", name}, {"observation", kMostStones}, {"action", kMostTaken}});
    reply["opposing_teams"][team].push_back(name);
  }
  return reply;
}

// The player who waits has no legal action.
json Show(const Game& game) {
  json reply;
  for (int player : {0, 1}) {
    std::vector<bool> pile, mask;
    for (int n = 1; n <= kMostStones; ++n) pile.push_back(n == game.stones);
    for (int n = 1; n <= kMostTaken; ++n) mask.push_back(player == game.turn && n <= game.stones);
    reply["observations"].push_back(pile);
    reply["masks"].push_back(mask);
  }
  return reply;
}

json Reset(Game& game, unsigned seed) {
  std::mt19937 random(seed);
  game.stones = kMostStones - random() % 7;
  game.turn = random() % 2;
  return Show(game);
}

json Step(Game& game, const json& actions) {
  game.stones -= 1 + actions.at(game.turn).get<int>();
  int red_lead = game.stones > 0 ? 0 : game.turn == 0 ? 1 : -1;
  game.turn = 1 - game.turn;
  json reply = Show(game);
  reply["rewards"] = {red_lead, -red_lead};
  reply["terminated"] = red_lead != 0;
  reply["info"] = {{"won/red", red_lead > 0}, {"won/blue", red_lead < 0}};
  return reply;
}

// The stones are dots in a row, in the color of the player whose turn it is.
json Render(const Game& game) {
  json color = game.turn == 0 ? json{210, 60, 50} : json{40, 100, 220};
  std::vector<json> blank(2 * kMostStones + 1, {235, 235, 235}), row = blank;
  for (int n = 0; n < game.stones && n < kMostStones; ++n) row[2 * n + 1] = color;
  return {{"pixels", {blank, blank, row, blank, blank}}};
}

int main() {
  std::map<int, Game> games;  // One process plays many copies.
  for (std::string line; std::getline(std::cin, line);) {
    json message = json::parse(line), reply = json::object();
    std::string type = message["type"];
    Game& game = games[message.value("copy", 0)];
    if (type == "describe") reply = Describe();
    if (type == "reset") reply = Reset(game, message["seed"]);
    if (type == "step") reply = Step(game, message["actions"]);
    if (type == "save") reply["saved"] = game;
    if (type == "load") game = message["saved"];
    if (type == "render") reply = Render(game);
    std::cout << reply << std::endl;  // std::endl also flushes the line.
  }
}

"""The simulated finger: MuJoCo bones, with tendons, servos and a glove around them."""

// The board that main.cpp uses and life.cu implements.
#pragma once

#include <vector>

class Board {
public:
    Board(int width, int height, const std::vector<unsigned char> &cells);
    Board(const Board &) = delete;
    ~Board();
    void step();
    std::vector<unsigned char> cells() const;

private:
    int width_, height_;
    unsigned char *current_, *next_;
};

cmake_minimum_required(VERSION 3.21)
project(batch_words LANGUAGES C)

find_package(tfptr 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(batch_words batch_words.c)
target_link_libraries(batch_words PRIVATE tfptr::tfptr Threads::Threads)

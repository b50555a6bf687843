#include <condition_variable>
#include <filesystem>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

int main(int, char **argv) {
    std::mutex mutex;
    std::condition_variable opened;
    bool is_open = false;
    std::vector<unsigned long> sums(3);
    std::vector<std::thread> threads;
    for (int n = 0; n < 3; n++)
        threads.emplace_back([&, n] {
            std::mt19937 random(n);
            for (int i = 0; i < 100000; i++) sums[n] += random();
            std::unique_lock lock(mutex);
            opened.wait(lock, [&] { return is_open; });
            for (int i = 0; i < 100000; i++) sums[n] += random();
        });
    std::cout << "at the gate" << std::endl;
    while (!std::filesystem::exists(argv[1])) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::unique_lock{mutex}, is_open = true;
    opened.notify_all();
    for (int n = 0; n < 3; n++) threads[n].join(), std::cout << sums[n] << "\n";
}

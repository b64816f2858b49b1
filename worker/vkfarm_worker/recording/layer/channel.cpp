#include "channel.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace {

int open_socket() {
    const char* path = getenv("VKFARM_RECORDER_SOCKET");
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (!path || strlen(path) >= sizeof address.sun_path) return -1;
    strcpy(address.sun_path, path);
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && connect(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

int& connection() {
    static int descriptor = open_socket();
    return descriptor;
}

void hang_up() {
    close(connection());
    connection() = -1;
}

void send_all(const void* bytes, size_t size) {
    auto* next = static_cast<const char*>(bytes);
    while (size && connection() >= 0) {
        ssize_t sent = send(connection(), next, size, MSG_NOSIGNAL);
        if (sent > 0) {
            next += sent;
            size -= sent;
        } else if (errno != EINTR) {
            hang_up();
        }
    }
}

std::string receive_line() {
    std::string line;
    while (line.empty() || line.back() != '\n') {
        if (connection() < 0) return "";
        char chunk[1024];
        ssize_t received = recv(connection(), chunk, sizeof chunk, 0);
        if (received > 0) {
            line.append(chunk, received);
        } else if (received == 0 || errno != EINTR) {
            hang_up();
        }
    }
    return line;
}

}  // namespace

void Json::separate() {
    if (!first_) text_ += ',';
    first_ = false;
}

Json& Json::add(uint64_t number) {
    separate();
    text_ += std::to_string(number);
    return *this;
}

Json& Json::add(std::string_view text) {
    separate();
    text_ += '"';
    for (char character : text) {
        if (character == '"' || character == '\\') text_ += '\\';
        text_ += static_cast<unsigned char>(character) < ' ' ? ' ' : character;
    }
    text_ += '"';
    return *this;
}

Json& Json::add(const Json& nested) {
    separate();
    text_ += nested.text_;
    text_ += nested.close_;
    return *this;
}

std::string hex(const void* bytes, size_t size) {
    std::string digits(2 * size, '0');
    for (size_t index = 0; index < size; index++) {
        uint8_t byte = static_cast<const uint8_t*>(bytes)[index];
        digits[2 * index] = "0123456789abcdef"[byte >> 4];
        digits[2 * index + 1] = "0123456789abcdef"[byte & 15];
    }
    return digits;
}

void tell(const Json& message, const void* bytes, size_t size) {
    std::string line = message.text() + '\n';
    send_all(line.data(), line.size());
    send_all(bytes, size);
}

Numbers ask(const Json& message, const void* bytes, size_t size) {
    tell(message, bytes, size);
    std::string line = receive_line();
    Numbers numbers;
    char* end = nullptr;
    for (const char* next = line.c_str();; next = end) {
        uint64_t number = strtoull(next, &end, 10);
        if (end == next) return numbers;
        numbers.push_back(number);
    }
}

uint64_t ask_number(const Json& message) {
    Numbers answer = ask(message);
    return answer.empty() ? 0 : answer[0];
}

uint64_t current_line() { return ask_number(Json::object().add("event", "line")); }

// A linked list in managed memory, which the host builds, a kernel reverses and the host walks.
#include "check.h"

struct Managed {
    void *operator new(size_t bytes) {
        void *pointer;
        CUDA_CHECK(cudaMallocManaged(&pointer, bytes));
        return pointer;
    }
    void operator delete(void *pointer) { CUDA_CHECK(cudaFree(pointer)); }
};

struct Node : Managed {
    int value;
    Node *next;
};

struct List : Managed {
    Node *head = nullptr;
};

__global__ void squareEach(List *list) {
    Node *node = list->head;
    for (int step = 0; node != nullptr && step < threadIdx.x; step++) node = node->next;
    if (node != nullptr) node->value *= node->value;
}

__global__ void reverse(List *list) {
    Node *previous = nullptr;
    for (Node *node = list->head; node != nullptr;) {
        Node *next = node->next;
        node->next = previous;
        previous = node;
        node = next;
    }
    list->head = previous;
}

int main() {
    List *list = new List;
    for (int i = 1; i <= 10; i++) {
        Node *node = new Node;
        node->value = i;
        node->next = list->head;
        list->head = node;
    }
    squareEach<<<1, 32>>>(list);
    reverse<<<1, 1>>>(list);
    CUDA_CHECK(cudaDeviceSynchronize());

    while (Node *node = list->head) {
        printf("%d%s", node->value, node->next ? " -> " : "\n");
        list->head = node->next;
        delete node;
    }
    delete list;
    return 0;
}
